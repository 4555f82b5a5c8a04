// Lays out the weights of window sums (domain/windows.h) for the threads that read them.
#pragma once

#include "ir/graph.h"

namespace fusewright {

// Adjacent threads of a channels-last convolution take adjacent channels, but a weight has each channel's
// taps together. Every thread would then read cache lines of its own, so a small kernel transposes the weight
// first.
Graph with_transposed_weights(Graph graph);

}  // namespace fusewright

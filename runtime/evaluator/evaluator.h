// Interprets a graph on the CPU. It shares nothing with the scheduler or the emitter, so it can judge them.
#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"
#include "runtime/host.h"

namespace fusewright {

enum class Precision : uint8_t {
  Declared,  // every node rounds to its own type
  // float32 nodes are computed in float64, as a reference. Casts to narrow floats, casts from float64
  // and stores still round, since the program asks for that.
  Wide,
};

// Inputs are in host memory. Returns one handle for each output.
std::vector<Handle> evaluate(const Graph& graph, std::span<const Handle> inputs, Host& host,
                             Precision precision = Precision::Declared);

}  // namespace fusewright

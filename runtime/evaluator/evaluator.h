// The reference: computes a graph on the CPU, node by node. It uses neither the scheduler nor the code
// generator, so tests can check those against it.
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

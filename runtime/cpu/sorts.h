// Sorts on the CPU. Each is a step of its own, between stored keys and stored indices.
#pragma once

#include <cstddef>

#include "ir/graph.h"
#include "runtime/cpu/threads.h"

namespace fusewright::cpu {

// `graph` is an Input of integer keys in contiguous rows, their ascending ArgSort and its Store, as
// rewrites.h leaves them.
void sort_rows(const Graph& graph, const std::byte* keys, std::byte* indices, Team& team);

}  // namespace fusewright::cpu

// Finds sums over sliding windows, such as depthwise convolutions and their gradients.
//
// A *window sum* is a sum of products of two views, one of which reads overlapping windows. Its terms have an
// axis of *positions* and an axis of *taps* for each direction in which the windows slide. A short sum over
// the taps is *unrolled*: it is no root, but a chain of fmas that is computed wherever its user needs it, as
// an elementwise operation is. Any other, such as a weight's gradient, is a reduction whose taps get a
// dimension of their own. Either way a thread takes a few adjacent positions, and loads their windows once,
// as a patch (tiling/patches.h).
#pragma once

#include <optional>
#include <vector>

#include "scheduler/domain/domain.h"

namespace fusewright {

struct WindowSum {
  NodeId windows = 0;
  NodeId weights = 0;         // the other factor
  std::vector<NodeId> masks;  // a term counts only where all of these hold
  std::vector<int> tap_axes;  // of the terms
  bool is_unrolled = false;
};

std::optional<WindowSum> as_window_sum(const Graph& graph, NodeId id);
bool is_unrolled_sum(const Graph& graph, NodeId id);

// If the node only pads one operand with a constant: that operand's position.
std::optional<int> padded_operand(const Graph& graph, const Node& node);
// A factor or mask, then the few views, pads and widening casts under it, and last the node that they read.
std::vector<NodeId> path_to_source(const Graph& graph, NodeId factor);

// `at` is the index of the terms, over the loop axes.
std::vector<Slide> slides_of(const Graph& graph, const WindowSum& sum, const Indices& at);
// The dimensions that run over the taps of a window sum that is not unrolled.
DimSet tap_dims(const Domain& domain);

}  // namespace fusewright

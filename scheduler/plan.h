// A graph as a list of steps over buffers: plain data that any executor can run.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/graph.h"
#include "scheduler/device.h"
#include "scheduler/tile.h"

namespace fusewright {

struct Domain;

// Buffer k, for k below the number of inputs, is input k. The others are allocated by a step, aligned,
// or are results of a call.
using BufferId = int;
// The scratch memory of the schedule that is running.
inline constexpr BufferId kWorkspace = -1;

// A by-value tensor of a kernel may be a number that the plan itself gives. That is how the stream of random
// bits reaches a kernel, so that layers which differ only in their streams share their code. This stands in
// place of a location's buffer, whose byte offset is then the number, an int64.
inline constexpr BufferId kFixedNumber = kWorkspace - 1;

struct Buffer {
  DType dtype = DType::Float32;
  Shape sizes;
  Shape strides;
};

// A tensor that the host sees.
struct TensorRef {
  BufferId buffer = 0;
  Shape sizes;
  Shape strides;
  int64_t offset = 0;  // in elements, from the buffer's element 0
  bool whole = false;  // it is the buffer's own tensor, so no view need be made
};

struct Location {
  BufferId buffer = 0;
  int64_t byte_offset = 0;
};

// One domain under one tile.
struct Body {
  std::shared_ptr<const Domain> domain;
  Tile tile;
  std::vector<Location> tensors;  // one for each of the domain's tensors
};

// One kernel. Several bodies are independent of one another, and each gets a range of its blocks.
struct Launch {
  std::vector<Body> bodies;
};

// One way to compute a segment: a kernel, and a second one if a reduction is split over the grid.
struct Schedule {
  std::vector<Launch> launches;
  int64_t workspace_bytes = 0;
  double microseconds = 0;  // estimated

  Buffer workspace() const { return {DType::UInt8, {workspace_bytes}, {1}}; }
};

struct Segment {
  std::vector<NodeId> nodes;
  std::vector<Schedule> schedules;  // cheapest first; the runtime takes the next if a kernel spills
};

struct Call {
  Opaque callee;
  std::vector<TensorRef> arguments;
  std::vector<std::optional<BufferId>> results;  // by position; empty for one that nothing uses
};

struct Step {
  std::vector<BufferId> allocate;                    // before the work
  std::variant<std::monostate, Segment, Call> work;  // empty tensors need none
  std::vector<BufferId> release;                     // after it: inputs too, and never what an output needs
};

// Why two steps are not one kernel.
struct Refusal {
  int first_step = 0;
  int second_step = 0;
  std::string reason;
};

struct Plan {
  Graph graph;
  Device device;
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  std::vector<TensorRef> outputs;
  std::vector<Refusal> refusals;
};

struct PlanOptions {
  int schedules_kept = 4;  // for each segment
  // For tests and sweeps: only schedules whose description contains each of these texts are kept, in
  // the segments that have any.
  std::vector<std::string> tile_filter;
  // Likewise: drops this many of each segment's cheapest schedules, wrapping around.
  int skip_schedules = 0;
  Order order = Order::Free;
};

}  // namespace fusewright

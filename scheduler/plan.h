// The scheduler's output: a graph as a list of steps over buffers. It is plain data.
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

// Buffer k, for k below the number of inputs, is input k. Every other buffer is allocated by a step, with
// full alignment, or is the result of a call.
using BufferId = int;
// The scratch memory of the schedule that is running.
inline constexpr BufferId kWorkspace = -1;

// Stands for no buffer: the argument is a constant, and the Location's `byte_offset` holds its int64 value.
// Random stream numbers reach kernels this way, so that layers which differ only in those share their code.
inline constexpr BufferId kImmediate = kWorkspace - 1;

struct Buffer {
  DType dtype = DType::Float32;
  Shape sizes;
  Shape strides;
};

// A view of a buffer that the host sees: an argument of a call, or an output.
struct TensorRef {
  BufferId buffer = 0;
  Shape sizes;
  Shape strides;
  int64_t offset = 0;  // in elements, from the buffer's element 0
  bool whole = false;  // same layout as the buffer, so the host need not make a view
};

// Where a kernel finds one of its tensors.
struct Location {
  BufferId buffer = 0;
  int64_t byte_offset = 0;
};

// What a kernel computes (the domain), and how that is mapped to the GPU (the tile).
struct Body {
  std::shared_ptr<const Domain> domain;
  Tile tile;
  std::vector<Location> tensors;  // one for each of the domain's tensors
};

// One kernel. After horizontal fusion it has several independent bodies, each with a range of the blocks.
struct Launch {
  std::vector<Body> bodies;
};

// One way to compute a segment. On a GPU it is one kernel, or two for a split reduction.
struct Schedule {
  std::vector<Launch> launches;
  int64_t workspace_bytes = 0;
  double microseconds = 0;  // estimated

  Buffer workspace() const { return {DType::UInt8, {workspace_bytes}, {1}}; }
};

// Nodes that are fused into one step. Unrelated to the `Segments` node, which is a segmented reduction.
struct Segment {
  std::vector<NodeId> nodes;
  std::vector<Schedule> schedules;  // cheapest first; the runtime takes the next if a kernel spills
};

// An operation that the host runs, such as a library's matmul.
struct Call {
  Opaque callee;
  std::vector<TensorRef> arguments;
  std::vector<std::optional<BufferId>> results;  // by position; empty for one that nothing uses
  std::string reason;                            // why a matrix product is not generated
};

struct Step {
  std::vector<BufferId> allocate;                      // before the step runs
  std::variant<std::monostate, Segment, Call> action;  // monostate: only allocates an empty tensor
  std::vector<BufferId> release;  // afterwards; may list inputs, but never an output's buffer
};

// Why two steps were not fused.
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
  TileFilter tile_filter;  // a segment with no such tile ignores it
  // For tests and sweeps: drops this many of each segment's cheapest schedules, wrapping around.
  int skip_schedules = 0;
  Order order = Order::Free;
};

}  // namespace fusewright

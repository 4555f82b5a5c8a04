// The domain: what one kernel computes, as a few loop dimensions and a list of instructions indexed over
// them. It does not depend on the tile.
//
// A "root" is a node with a loop of its own: a reduction, a scan, a sort or a write. build_domain() finds
// loop axes common to all roots (axes.h), lowers the graph to instructions over those axes (lower_graph.h),
// and flattens the axes into dimensions (dimensions.h).
#pragma once

#include <memory>
#include <optional>
#include <stdexcept>
#include <vector>

#include "ir/graph.h"
#include "scheduler/tile.h"

namespace fusewright {

inline constexpr int kMaxDimensions = 4;

// An access this many times smaller than the largest is assumed to hit the cache, and does not affect the
// loop order or the vector widths.
inline constexpr int64_t kMinorAccessRatio = 8;

using DimSet = unsigned;  // bit d stands for dimension d
constexpr DimSet dim_bit(int dim) { return dim < 0 ? 0U : 1U << static_cast<unsigned>(dim); }
constexpr bool contains(DimSet dims, int dim) { return (dims & dim_bit(dim)) != 0; }

using InstructionId = int;
inline constexpr InstructionId kNoInstruction = -1;

// In an instruction's index, variable d is the coordinate along dimension d, and variable kDataVariable + i
// is the result of the CheckedIndex instruction i.
inline constexpr int kDataVariable = 1 << 20;
bool depends_on_data(const Index& index);

enum class InstructionKind : uint8_t {
  Constant,
  Parameter,     // a by-value `tensor`, or a pointer to a table (see table_of) of `limit` elements
  Load,          // of `tensor` at `index`, where `guard` holds
  Position,      // the value of `index`
  IsNegative,    // index < 0
  CheckedIndex,  // the operand if it lies in [0, limit); else an assertion fails where `guard` holds
  Random,        // the random bits at position `index`; operands: seed and stream
  Map,  // applies `op`, and rounds to `dtype`; operands beyond its arity are only there for their checks
  Cast,
  Reinterpret,
  ExpOfNonpositive,  // exp of a softmax term, whose argument is at most 0
  ScaledReciprocal,  // of a float32 divisor that was scaled towards 1 (quotients.h)
  ClampMagnitude,    // limits a float32 to [-constant, constant], and keeps a NaN
  Exchange,          // the operand's partner element in a butterfly (tiling/exchanges.h)
  Search,            // counts the row offsets that are <= `index`; operands: their table, two bounds
  Fold,              // a serial reduction of a table's column `index`; operands: table, first and end row
  Count,             // the number of elements reduced so far; `constant` is the final number
  Reduce,            // with a `limit` it is a running top-k, which keeps that many least keys, in order
  KeptKey,           // the key at position `limit` among those
  Scan,
  Sort,             // of keys; only the first `limit` positions along its dimension have a meaning
  Store,            // of the first operand to `tensor` at `index`, where `guard` holds
  Scatter,          // likewise, combining by `op`
  SegmentedReduce,  // segmented reduction by `op` into column `index`; operands: terms, row splits
};

struct Instruction {
  InstructionKind kind = InstructionKind::Constant;
  DType dtype = DType::Float32;         // a narrow float is held in a float32
  std::vector<InstructionId> operands;  // all dependencies: `guard`, `statistic`, `count`, data variables too
  Op op = Op::Copy;
  Index index;
  int tensor = -1;  // index into Domain::tensors
  InstructionId guard = kNoInstruction;
  Scalar constant;
  bool from_sizes = false;     // changes with the input sizes, so it is passed as a kernel parameter
  bool is_narrowed = false;    // an int64 that is held in an int32; a true int32 wraps on overflow
  int64_t limit = 0;           // a number of elements: of a table, a checked axis or a result
  NodeId failure_node = -1;    // the Gather or Scatter that has a CheckedIndex's error message
  bool sums_products = false;  // a Reduce that adds its first two operands' product by fma, under `guard`

  // An online reduction (ir/combiners.h) is two Reduce instructions, and only the second has these. Its terms
  // are relative to `statistic`, the running max or mean from the first. `count` is a mean's Count.
  InstructionId statistic = kNoInstruction;
  InstructionId count = kNoInstruction;

  // In a split reduction: each block reduces only its own range, and the Store writes one partial result of
  // `limit` elements for each such range.
  bool partial = false;
  int root = -1;            // index into Domain::roots, for a Count, a collective or a write
  DimSet dims = 0;          // along which the result varies
  DimSet loop_dims = 0;     // over which its root loops
  DimSet reduced_dims = 0;  // which it reduces, scans or sorts; for a partial Store, those of its reduction
  // For a Load of memory that the kernel overwrites: along these, only the storing (first) thread loads.
  DimSet first_thread_dims = 0;
  // In a window sum (windows.h): the row of taps, from 1, with which it is computed or before which it is
  // loaded. Such a Load is 0 where its guard fails.
  int tap_row = 0;

  bool writes() const {
    return kind == InstructionKind::Store || kind == InstructionKind::Scatter ||
           kind == InstructionKind::SegmentedReduce;
  }
  bool accesses_memory() const { return kind == InstructionKind::Load || writes(); }
  bool is_running_top_k() const { return kind == InstructionKind::Reduce && limit > 0; }
  // Whether its index depends on data.
  bool is_indirect() const { return depends_on_data(index); }
  bool operator==(const Instruction&) const = default;
};

// A tensor argument of a kernel. They are numbered as the graph's inputs, then its outputs.
struct KernelTensor {
  DType dtype = DType::Float32;
  int64_t span = 0;  // in elements
  int alignment = kMaxAlignment;
  bool by_value = false;
  bool read = false;
  bool written = false;
};

// One direction in which the windows of a window sum (windows.h) slide.
struct Slide {
  Index position;    // of the window
  Index taps;        // varies along the taps; constant if they are unrolled
  Index source;      // the coordinate that is read
  int64_t halo = 0;  // how many further positions read some of a window
};

// What will run a domain. Only a GPU's domain has Exchange, bfloat16 arithmetic and the forms of quotients.h.
enum class Processor : uint8_t { Gpu, Cpu };

// A sum of products that tensor cores compute (products.h).
struct Product {
  InstructionId sum = kNoInstruction;
  InstructionId matrix = kNoInstruction;
  InstructionId thin = kNoInstruction;
  DType type = DType::BFloat16;  // in which both operands are exact
};

struct Chain;

struct Domain {
  Graph graph;
  Order order = Order::Free;
  Processor processor = Processor::Gpu;
  bool cuts_rows = false;         // see with_rows_cut()
  bool for_tensor_cores = false;  // see build_product_domain()
  std::vector<Product> products;
  Shape extents;  // dimension 0 is the most contiguous one, or the one with a fixed order
  std::vector<KernelTensor> tensors;
  std::vector<NodeId> roots;
  std::vector<Instruction> instructions;  // in topological order
  std::vector<Slide> slides;
  std::shared_ptr<const Chain> chain;  // of attention in one pass (chains.h)

  int rank() const { return length(extents); }
  DimSet all_dims() const { return dim_bit(rank()) - 1; }
  // The product of these dimensions' extents.
  int64_t points(DimSet dims) const;
  // Reduced or scanned to completion in this kernel, so they cannot be split over the grid.
  DimSet cluster_local_dims() const;
  // Reduced or scanned, completely or to partial results.
  DimSet reduced_dims() const;
  DimSet scanned_dims() const;
  DimSet sorted_dims() const;
  // Those of its running top-ks. One thread takes all of each.
  DimSet running_dims() const;
  // Whether its scans start from the last index. All scans of a domain run the same way.
  bool runs_in_reverse() const;
};

// Whether the node is a reduction or scan that rounds, so that its result depends on the order of its terms.
bool depends_on_order(const Node& node);

// Thrown when nodes cannot be fused into one kernel. The plan's text shows the reason to users.
class Refused : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// `graph` writes only by Stores and Scatters, and its outputs are the Stores that overwrite no input.
// `partial` lists the reductions that store partial results; with Combiner::needs_count, their Result 2 is
// the number of elements reduced. Throws Refused.
Domain build_domain(Graph graph, const std::vector<NodeId>& partial = {}, Order order = Order::Free,
                    Processor processor = Processor::Gpu);

// The same for a kernel on tensor cores, with the dimensions of products.h.
Domain build_product_domain(Graph graph, const std::vector<NodeId>& partial, Order order);

// An alternative to a domain whose indices take i / n and i % n of dimension 0: the rows and the columns get
// a dimension each. That saves the divisions, but may narrow the vectors, so the search costs both. Nothing
// if there are no such indices. The domain must have no partial results.
std::optional<Domain> with_rows_cut(const Domain& flat);

}  // namespace fusewright

// What one kernel computes: a few loop dimensions, and a list of values at indices over them.
#pragma once

#include <stdexcept>
#include <vector>

#include "ir/graph.h"
#include "scheduler/tile.h"

namespace fusewright {

inline constexpr int kMaxDimensions = 4;

// An access this much smaller than the largest comes from the cache, and does not shape the loops.
inline constexpr int64_t kMinorAccessRatio = 8;

using DimSet = unsigned;  // bit d stands for dimension d
constexpr DimSet dim_bit(int dim) { return dim < 0 ? 0U : 1U << static_cast<unsigned>(dim); }
constexpr bool contains(DimSet dims, int dim) { return (dims & dim_bit(dim)) != 0; }

using InstructionId = int;
inline constexpr InstructionId kNoInstruction = -1;

// In a value's index, variable d is the coordinate along dimension d, and variable kDataVariable + v
// is the Checked value v.
inline constexpr int kDataVariable = 1 << 20;

enum class InstructionKind : uint8_t {
  Constant,
  Parameter,  // a by-value `tensor`; or a pointer to a table, which spans `limit` elements
  Load,       // of `tensor` at `index`, where `guard` holds
  Position,   // `index` itself
  Test,       // index < 0
  Checked,    // the operand if it lies in [0, limit); else an assertion fails where `guard` holds
  Random,     // the bits at position `index`; operands: seed and stream
  Map,        // operands past the arity are only computed
  Cast,
  Reinterpret,
  Exponential,  // of a term of a sum whose largest term is 1
  Search,       // counts the entries of a table up to `index`; operands: the table and two bounds
  Fold,         // combines by `op` the column at `index` of a table; operands: it and two bounds
  Count,        // of the elements reduced so far; in the end, `constant`
  Reduce,
  Scan,
  Store,     // of the first operand to `tensor` at `index`
  Scatter,   // likewise, combining by `op`
  Segments,  // combines by `op` over ragged rows into the column at `index`; operands: terms and splits
};

struct Instruction {
  InstructionKind kind = InstructionKind::Constant;
  DType dtype = DType::Float32;         // a narrow float is held in a float32
  std::vector<InstructionId> operands;  // all that it needs: guard, pivot and data variables too
  Op op = Op::Copy;
  Index index;
  int tensor = -1;
  InstructionId guard = kNoInstruction;
  Scalar constant;
  bool from_sizes = false;
  int64_t limit = 0;
  NodeId checker = -1;  // of a Checked: a Gather or Scatter of Domain::graph that has its message

  // The second reduction of a pair combines terms that are taken about `pivot`, which follows from the
  // first.
  Reducer reducer = Reducer::Sum;
  bool sums_products = false;  // of its first two operands, without rounding them
  InstructionId pivot = kNoInstruction;
  InstructionId count = kNoInstruction;

  // Each block reduces only its share, and a Store of it writes one slab of `limit` elements a share.
  bool partial = false;
  int root = -1;         // of a Count, Reduce, Scan, Store or Scatter: see Domain::roots
  DimSet dims = 0;       // along which it varies
  DimSet loop_dims = 0;  // over which a root loops
  DimSet across = 0;     // which it reduces or scans; for a partial Store, those of its reduction
  // A Load of memory that the kernel overwrites: only the first thread along these dimensions makes it.
  DimSet first_along = 0;

  bool writes() const {
    return kind == InstructionKind::Store || kind == InstructionKind::Scatter ||
           kind == InstructionKind::Segments;
  }
  bool accesses_memory() const { return kind == InstructionKind::Load || writes(); }
  // Whether its index depends on data.
  bool is_indirect() const;
  bool operator==(const Instruction&) const = default;
};

// The graph's inputs, then its outputs.
struct KernelTensor {
  DType dtype = DType::Float32;
  int64_t span = 0;
  int alignment = kMaxAlignment;
  bool by_value = false;
  bool read = false;
  bool written = false;
};

struct Domain {
  Graph graph;
  Order order = Order::Free;
  Shape extents;  // dimension 0 is the one along which most bytes are contiguous, or whose order is fixed
  std::vector<KernelTensor> tensors;
  std::vector<NodeId> roots;
  std::vector<Instruction> values;  // each after its operands

  int rank() const { return length(extents); }
  DimSet all_dims() const { return dim_bit(rank()) - 1; }
  int64_t points(DimSet dims) const;
  // The dimensions that a reduction or a scan must finish inside one cluster, and those that any crosses.
  DimSet cluster_local_dims() const;
  DimSet reduced_dims() const;
  DimSet scanned_dims() const;
  // Whether its scans, which all go one way, start from the last index.
  bool runs_in_reverse() const;
};

// Whether the node reduces or scans in a way that rounds, so that another order would give other bits.
bool depends_on_order(const Node& node);

// Thrown where nodes cannot share a kernel. Users see the reason.
class Refused : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Every write of `graph` is a Store or a Scatter, and its outputs are the Stores that name no input.
// `partial` lists the reductions whose results are stored share by share; Result 2 of those is their count.
Domain build_domain(Graph graph, const std::vector<NodeId>& partial = {}, Order order = Order::Free);

}  // namespace fusewright

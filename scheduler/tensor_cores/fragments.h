// A *fragment* is one thread's share of an operand of the tensor cores: a few adjacent terms of a few
// adjacent rows, as 16-bit pairs. Planning it unrolls the operand's instructions for each element, so that
// whatever depends on the position in the fragment folds away, as in a stack of low and high nibbles.
// Adjacent loads are then joined into vectors, and the arithmetic is done on pairs where that gives the same
// bits.
#pragma once

#include <array>
#include <map>
#include <vector>

#include "scheduler/domain/products.h"
#include "scheduler/tensor_cores/bit_fields.h"

namespace fusewright {

// One instruction, mma.m16n8k16, takes 16 rows, 16 terms and 8 columns. Its warp is 8 groups of 4 lanes: a
// group has one column and two rows, and each of its lanes has four of their terms.
inline constexpr int kMmaRows = 16;
inline constexpr int kMmaGroups = 8;
inline constexpr int kMmaLanes = 4;
inline constexpr int kMmaLaneTerms = 4;

struct VectorLoad {
  static constexpr int64_t kMaxNearOffset = 64;

  int tensor = 0;
  Index offset;
  int width = 1;  // it is aligned to this many elements
  InstructionId guard = kNoInstruction;
  int round = 0;  // its address needs only loads of earlier rounds

  // The small part of the offset, which comes from the position in the fragment and not from a size. So it is
  // never a parameter of the kernel.
  int64_t near_offset() const { return offset.constant() % kMaxNearOffset; }
  // Whether it has no guard, and its address does not depend on data.
  bool is_direct() const { return guard == kNoInstruction && !depends_on_data(offset); }
};

// Two 16-bit floats in one word.
struct Pair {
  enum class Kind : uint8_t {
    Picked,      // `values` are loads of that type
    Fields,      // `values` are bit fields of the same form
    Rounded,     // `values` are any floats
    Arithmetic,  // `op` of the two `pairs`
    Masked,      // the first of `pairs`, with zeros where `values` are false
  };
  Kind kind = Kind::Rounded;
  DType dtype = DType::BFloat16;
  std::array<InstructionId, 2> values = {kNoInstruction, kNoInstruction};
  std::array<int, 2> pairs = {-1, -1};
  Op op = Op::Copy;
};

// In its indices, the variables of the rows and of the terms count fragments, not elements. A statistic is a
// Reduce with no operands, whose `limit` is its instruction in the domain.
struct Fragment {
  struct Place {
    int vector = 0;
    int element = 0;
  };

  std::vector<Instruction> values;  // scalars, in topological order
  BitFields fields;
  std::vector<VectorLoad> vectors;
  // Of each load but those from small lookup tables, which are made where they are needed.
  std::map<InstructionId, Place> places;
  std::vector<Pair> pairs;
  std::vector<std::vector<int>> results;  // by product: its pairs, row by row
  std::vector<InstructionId> elements;    // by term, of plan_elements() or plan_statistic()

  int rounds() const;
  // Of a load with a place, or a bit field of one: its vector, and its lowest bit in that.
  int vector_of(InstructionId id) const;
  int first_bit(InstructionId id) const;
  // Whether the two loads or bit fields lie alike in the two halves of one word.
  bool is_one_word(const Pair& pair) const;
};

// `operand` is &Product::matrix or &Product::thin. The rows must divide the domain's; terms past its last are
// 0.
Fragment plan_fragment(const Domain& domain, InstructionId Product::* operand, FragmentShape shape);
// For how many adjacent chunks, of a warp's `unroll`, one wider load can stand in for this one. That serves
// values that a group of terms shares, such as scales.
int chunks_in_one_load(const Domain& domain, const VectorLoad& vector, FragmentShape shape, int unroll);
// Adjacent terms of any value, which stay scalars. Those past the last term are undefined.
Fragment plan_elements(const Domain& domain, InstructionId value, int terms);

// Adjacent terms of a statistic (domain/products.h), or the two factors of each if it sums products. Those
// past the last term are its identity.
inline constexpr int kStatisticTerms = 8;
Fragment plan_statistic(const Domain& domain, InstructionId statistic);

}  // namespace fusewright

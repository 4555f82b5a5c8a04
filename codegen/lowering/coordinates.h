// Where a thread stands in the domain, and the loops over its own elements.
#pragma once

#include <functional>
#include <string>

#include "codegen/loop_ir.h"
#include "codegen/lowering/parameters.h"
#include "scheduler/tiling/vectorization.h"

namespace fusewright {

// A set of tiled variables: the slots and lanes along which something varies.
using Levels = unsigned;
constexpr Levels slot_level(int dim) { return dim_bit(slot_variable(dim)); }
constexpr Levels lane_level(int dim) { return dim < 0 ? 0 : dim_bit(element_variable(dim)); }
inline constexpr Levels kAllSlots = 0x55;
inline constexpr Levels kAllLanes = 0xaa;

// The elements of one thread that are visited together.
struct Nest {
  Levels levels = 0;
  Part part = Part::Body;

  Nest only(Levels kept) const { return {levels & kept, part}; }
  auto operator<=>(const Nest&) const = default;
};

// Joins the conditions that are not empty.
std::string all_of(std::initializer_list<std::string> conditions);
// Appends the body, under the condition if there is one.
void append_guarded(Block& block, const std::string& condition, Block body);

class Coordinates {
 public:
  Coordinates(const Body& body, Parameters& parameters);

  const Vectors& vectors() const { return vectors_; }

  // All that the serial loop does not change.
  void declare(Block& block, const std::string& block_number);
  // The serial dimension's coordinate at one step.
  void declare_step(Block& block, const std::string& step);
  // Whether `block<dim>` is declared.
  bool has_blocks(int dim) const;
  // Without a body.
  Serial serial_loop();

  Nest nest_over(DimSet dims, Part part) const;
  static Levels levels_of(const Index& tiled);
  int elements(const Nest& nest) const;
  // The place of the current element in an array that has one for each of the nest's.
  std::string element(const Nest& nest) const;
  void append_loops(Block& block, const Nest& nest, Block body) const;
  static std::string lane(int dim);

  using DataNames = std::function<std::string(InstructionId)>;
  std::string print(const Index& tiled, const DataNames& data = {});
  std::string extent(int dim);
  // Conditions; empty where they always hold.
  std::string in_range(const Nest& nest);
  std::string is_first(DimSet threads_along, DimSet blocks_along) const;
  // The offset of this block's slab of a partial result.
  std::string partial_offset(const Instruction& store);

 private:
  bool is_open(int dim) const;

  int loop_count(int variable, Part part) const;
  int64_t vector_count(int dim) const;
  int slot_stride(int dim) const;
  std::string slot(int dim, Part part) const;
  std::string print_term(const Term& term, const DataNames& data);
  void declare_thread(Block& block, int dim);
  void declare_coordinate(Block& block, int dim, const std::string& tile_number);

  const Domain& domain_;
  const Tile& tile_;
  Parameters& parameters_;
  Vectors vectors_;
};

}  // namespace fusewright

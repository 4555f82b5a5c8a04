// The variable that holds each value, and the expression that computes it.
#pragma once

#include <map>
#include <string>

#include "codegen/lowering/coordinates.h"

namespace fusewright {

struct Register {
  std::string name;
  Nest nest;               // along which the value varies
  bool is_array = false;   // else it is a scalar, declared inside the nest's loops
  bool is_packed = false;  // an array of Vec, whose lanes lie along `vector_dim` if there is one
  int vector_dim = -1;

  Nest array_nest() const { return nest.only(~lane_level(vector_dim)); }
};

class Registers {
 public:
  Registers(const Body& body, Parameters& parameters, Coordinates& coordinates)
      : domain_(*body.domain), tile_(body.tile), parameters_(parameters), coordinates_(coordinates) {}

  const Instruction& value(InstructionId id) const { return domain_.values[id]; }
  // With ragged ends, a value that varies along dimension 0 exists once for each part.
  std::vector<Part> parts(DimSet dims) const;
  std::string new_name(std::string_view stem);

  // Gives the value a new scalar, in the nest that follows from its operands'.
  Register& define(InstructionId id, Part part);
  // Gives a reduction or a scan a new array.
  Register& define_array(InstructionId id, std::string_view stem);
  Register& at(InstructionId id, Part part);
  AccessForm form_of(InstructionId access, Part part);

  // The current element of the register, as something to assign to, and as a value.
  std::string place(const Register& held) const;
  std::string read(InstructionId id, Part part);
  // For values that are neither loads nor sinks.
  std::string compute(InstructionId id, Part part);
  std::string print(const Index& tiled, Part part);

  // From one row of a table to the next.
  std::string table_stride(InstructionId table);

 private:
  Index tiled_index(const Instruction& value, Part part) const;
  Levels operand_levels(const Instruction& value, Part part);
  std::string random_bits(const Instruction& value, Part part);
  // Whether the thread's current element of the value exists, and is selected. May be empty.
  std::string is_real(InstructionId id, Part part);
  std::string checked(InstructionId id, Part part);
  std::string searched(const Instruction& value, Part part);
  std::string folded(InstructionId id, Part part);

  const Domain& domain_;
  const Tile& tile_;
  Parameters& parameters_;
  Coordinates& coordinates_;
  std::map<std::pair<InstructionId, Part>, Register> registers_;
  int names_ = 0;
};

}  // namespace fusewright

// The variable that holds each value, and the expression that computes it.
#pragma once

#include <map>
#include <string>

#include "codegen/coordinates.h"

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

  const Value& value(ValueId id) const { return domain_.values[id]; }
  // With ragged ends, a value that varies along dimension 0 exists once for each part.
  std::vector<Part> parts(DimSet dims) const;
  std::string new_name(std::string_view stem);

  // Gives the value a new scalar, in the nest that follows from its operands'.
  Register& define(ValueId id, Part part);
  // Gives a reduction or a scan a new array.
  Register& define_array(ValueId id, std::string_view stem);
  Register& at(ValueId id, Part part);
  AccessForm form_of(ValueId access, Part part);

  // The current element of the register, as something to assign to, and as a value.
  std::string place(const Register& held) const;
  std::string read(ValueId id, Part part);
  // For values that are neither loads nor sinks.
  std::string compute(ValueId id, Part part);
  std::string print(const Index& tiled, Part part);

  // From one row of a table to the next.
  std::string table_stride(ValueId table);

 private:
  Index tiled_index(const Value& value, Part part) const;
  Levels operand_levels(const Value& value, Part part);
  std::string random_bits(const Value& value, Part part);
  // Whether the thread's current element of the value exists, and is selected. May be empty.
  std::string is_real(ValueId id, Part part);
  std::string checked(ValueId id, Part part);
  std::string searched(const Value& value, Part part);
  std::string folded(ValueId id, Part part);

  const Domain& domain_;
  const Tile& tile_;
  Parameters& parameters_;
  Coordinates& coordinates_;
  std::map<std::pair<ValueId, Part>, Register> registers_;
  int names_ = 0;
};

}  // namespace fusewright

// Builds a routine's loops. It picks the primitives for each operation on registers, puts the operation in
// the outermost loop that it can be in, and shares equal ones.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "runtime/cpu/routine.h"

namespace fusewright::cpu {

// A loop that is being built.
struct Scope {
  Scope* outer = nullptr;
  int loop = 0;
  int depth = 0;
  DimSet dims = 0;  // over which it and those around it loop
  std::map<InstructionId, Register> values;
  std::map<std::array<int64_t, 6>, Register> shared;  // by what the operation does, and its operands
};

class RoutineBuilder {
 public:
  explicit RoutineBuilder(Blocking blocking);

  // The innermost open loop. Its value may be saved and set back, to build another loop beside it meanwhile.
  Scope* current = nullptr;

  // The outermost of the open loops in which a value of these dimensions can be computed.
  Scope& scope_of(DimSet dims) const;
  // Opens further loops until there is one.
  void open_loops_over(DimSet dims);
  // Ends the innermost open loop. It runs after whatever was added around it while it was open.
  void close_loop();
  Loop& loop_of(const Scope& scope) { return routine_.loops[scope.loop]; }

  Register new_register(DimSet dims, DType type, int width = 0);
  // Returns the operation's result.
  Register add(Operation operation);

  Register constant(Scalar value, DType type);
  // In int64.
  Register coordinate(int dim);
  Register broadcast(const Register& value, DimSet dims);
  Register cast(const Register& value, DType type);
  // A bool whose byte may be any number, as in memory, becomes 0 or 1.
  Register normalized(const Register& bytes);
  Register map(Op op, std::vector<Register> operands);
  // A primitive on operands of any dimensions, which are broadcast together.
  Operation elementwise(Primitive primitive, DType type, const std::vector<Register>& operands, int cost = 1);

  Routine finish() && { return std::move(routine_); }

 private:
  enum class Sharing : uint8_t { Constant, Coordinate, Broadcast, Cast, Map };

  template <class Make>
  Register shared(Sharing what, int64_t detail, const std::vector<Register>& operands, DimSet dims,
                  const Make& make);
  Register new_map(Op op, std::vector<Register> operands);
  std::optional<Operation> map_per_row(Op op, const std::vector<Register>& operands);
  Register logarithm(Primitive function, const Register& x, int cost);
  Register quotient(Op op, const Register& a, const Register& b);
  Register sigmoid(const Register& x);

  Routine routine_;
  DimSet looped_ = 0;
  std::deque<Scope> scopes_;
  std::map<int, Register> widened_from_;  // by the id of a float32 that was cast from a narrow float
};

}  // namespace fusewright::cpu

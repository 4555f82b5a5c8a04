// Records and binds matrix products.
#include <algorithm>

#include "ir/contraction.h"
#include "ir/definition/binder.h"
#include "ir/definition/fusion.h"

namespace fusewright {

Value Fusion::product(const Value& left, const Value& right) {
  const Scope scope(*this, "matmul");
  check_tensor(left, "the left operand");
  check_tensor(right, "the right operand");
  check_dtype(right, left.dtype, "the right operand");
  if (!is_floating(left.dtype) || is_encoded(left.dtype))
    reject(ErrorKind::Type, "the operands must be real floats, but are ", name_of(left.dtype));
  if (left.rank == 0 || right.rank == 0) reject(ErrorKind::Value, "the operands must have rank 1 or more");
  const int rank =
      std::max({left.rank, right.rank, 2}) - (left.rank == 1 ? 1 : 0) - (right.rank == 1 ? 1 : 0);
  return record(Value::tensor(compute_type(left.dtype), rank), {Opcode::Product, {left, right}});
}

BoundValue Binder::bind_product(const Primitive& p) { return contract(builder, node(p[0]), node(p[1])); }

}  // namespace fusewright

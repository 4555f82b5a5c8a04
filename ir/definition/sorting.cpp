// Records and binds sorts, and top-k as the first elements of a sort.
#include "ir/definition/binder.h"
#include "ir/definition/fusion.h"
#include "ir/sorts.h"

namespace fusewright {

std::pair<Value, Value> Fusion::sort(const Value& tensor, int axis, const std::optional<Value>& count,
                                     bool descending, bool stable) {
  const Scope scope(*this, count ? "topk" : "sort");
  check_tensor(tensor, "arg");
  check_real(tensor, "arg");
  if (count) need_integers({*count}, "k");
  Primitive primitive{
      Opcode::Sort,
      {tensor, count.value_or(Value::none())},
      {.position = 0, .axes = checked_axes({axis}, tensor.rank), .reverse = descending, .stable = stable}};
  const Value values = record(Value::tensor(tensor.dtype, tensor.rank), primitive);
  primitive.attributes.position = 1;
  return {values, record(Value::tensor(DType::Int64, tensor.rank), std::move(primitive))};
}

BoundValue Binder::bind_sort(const Primitive& p) {
  const NodeId value = node(p[0]);
  const int64_t size = p.rank == 0 ? 1 : shape(p[0])[p.axis()];
  const int64_t count = p[1].is_none() ? size : integer(p[1]);
  if (count < 0 || count > size)
    fail(ErrorKind::Value, "k must be from 0 to the axis's size ", size, ", but is ", count);
  if (size > int64_t{1} << kMaxSortedBits)
    fail(ErrorKind::Value, "the axis may have at most 2^", kMaxSortedBits, " elements, but has ", size);
  const bool gives_values = p.attributes.position == 0;
  if (p.rank == 0) return gives_values ? value : builder.constant({}, DType::Int64);
  const NodeId indices =
      argsort(builder, value, {p.axis(), p.attributes.reverse, p.attributes.stable}, count);
  if (!gives_values) return indices;
  return size == 1 ? builder.slice(value, p.axis(), 0, count) : take_along(builder, value, indices, p.axis());
}

}  // namespace fusewright

// The Python bindings of ir/definition/. fusewright/_core.pyi describes them.
#include <pybind11/stl.h>

#include <memory>

#include "ir/definition/convolution.h"
#include "ir/definition/operations.h"
#include "ir/passes/error_bounds.h"
#include "python/extension/module.h"

namespace py = pybind11;
using namespace pybind11::literals;

// A Python number may stand for a Value.
template <>
class py::detail::type_caster<fusewright::Value> : public type_caster_base<fusewright::Value> {
 public:
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): pybind11 finds it by name
  bool load(handle source, bool /*convert*/) {
    PyObject* const object = source.ptr();
    if (PyBool_Check(object)) return hold(object == Py_True);
    if (PyFloat_Check(object)) return hold(PyFloat_AsDouble(object));
    if (!PyLong_Check(object)) return type_caster_base::load(source, false);
    int overflow = 0;
    const int64_t integer = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow != 0) {
      fusewright::fail(fusewright::ErrorKind::Value, "an integer must fit 64 bits, but is ",
                       std::string(str(source)));
    }
    return hold(integer);
  }

 private:
  bool hold(const fusewright::Value& literal) {
    value = &literal_.emplace(literal);
    return true;
  }

  std::optional<fusewright::Value> literal_;
};

// An Op and a Reducer come as their names.
template <class Row, auto find>
struct RowCaster {
  PYBIND11_TYPE_CASTER(Row, py::detail::const_name("str"));
  bool load(py::handle source, bool /*convert*/) {
    const std::string given = py::str(source);
    const std::optional<Row> found = find(given);
    if (!found) throw py::value_error("no row of the table is named '" + given + "'");
    value = *found;
    return true;
  }
};
template <>
class py::detail::type_caster<fusewright::Op> : public RowCaster<fusewright::Op, fusewright::find_op> {};
template <>
class py::detail::type_caster<fusewright::Reducer>
    : public RowCaster<fusewright::Reducer, fusewright::find_reducer> {};

namespace fusewright::python {
namespace {

using FusionClass = py::class_<Fusion, std::shared_ptr<Fusion>>;
using OptionalValue = std::optional<Value>;

std::vector<int> written_inputs(const Fusion& fusion) {
  const std::vector<InputDeclaration>& declarations = fusion.inputs();
  std::vector<int> positions;
  for (int position = 0; position < length(declarations); ++position) {
    if (declarations[position].written) positions.push_back(position);
  }
  return positions;
}

// Each input comes as its shape or, at rank 0, as its value.
std::vector<Rounding> rounding(const Fusion& fusion, const py::list& inputs) {
  const std::vector<InputDeclaration>& declarations = fusion.inputs();
  std::vector<InputFacts> facts;
  for (size_t k = 0; k < std::min(inputs.size(), declarations.size()); ++k) {
    const Shape sizes = declarations[k].sizes.empty() ? Shape{} : inputs[k].cast<Shape>();
    // Strides do not change the rounding, and zeros satisfy an operation that wants an axis expanded.
    const Shape strides = declarations[k].written ? row_major_strides(sizes) : Shape(sizes.size());
    facts.push_back({declarations[k].dtype, sizes, strides});
    if (declarations[k].sets_shape) facts.back().value = inputs[k].cast<Value>().constant;
  }
  return result_rounding(fusewright::bind(fusion, facts));
}

py::object constant_of(const Value& value) {
  if (!value.constant) return py::none();
  if (value.constant->is_real()) return py::float_(value.constant->as_real());
  return py::int_(value.constant->as_integer());
}

py::object as_one_operation(Fusion& fusion, std::string_view name, const py::function& record) {
  const Fusion::Scope scope(fusion, name);
  return record();
}

void bind_values(py::module_& module) {
  py::enum_<DType> types(module, "DType");
  for (size_t row = 0; row < kDTypes.size(); ++row)
    types.value(std::string(kDTypes.at(row).name).c_str(), static_cast<DType>(row));
  types.def_property_readonly("is_floating", &is_floating)
      .def_property_readonly("is_complex", &is_complex)
      .def_property_readonly("is_encoded", &is_encoded)
      .def_property_readonly("storage_type", &storage_type)
      .def_property_readonly("real_type", &real_type)
      .def_property_readonly("is_integer", &is_integer)
      .def_property_readonly("is_signed_integer",
                             [](DType type) { return info(type).category == TypeCategory::Signed; })
      .def_property_readonly("compute_type", &compute_type)
      .def_property_readonly("bits", [](DType type) { return info(type).bits; })
      .def_property_readonly("fraction_bits", [](DType type) { return info(type).fraction_bits; })
      .def_property_readonly("largest", [](DType type) { return info(type).largest; })
      .def_property_readonly("cuda_name", [](DType type) { return info(type).cuda_name; });
  module.def("promote_types", &promote_types);
  py::class_<Value>(module, "Value")
      .def_property_readonly("dtype", [](const Value& value) { return value.dtype; })
      .def_readonly("rank", &Value::rank)
      .def_property_readonly("constant", &constant_of)
      .def_property_readonly("is_scalar", &Value::is_scalar);
  py::class_<Rounding>(module, "Rounding")
      .def_readonly("coarsest", &Rounding::coarsest)
      .def_readonly("longest_reduction", &Rounding::longest_reduction)
      .def_readonly("longest_product", &Rounding::longest_product);
}

void bind_arithmetic(FusionClass& fusion) {
  fusion.def("tensor_input", &Fusion::tensor_input, "dtype"_a, "sizes"_a)
      .def("host_tensor_input", &Fusion::host_tensor_input, "dtype"_a)
      .def("number_input", &Fusion::number_input, "dtype"_a)
      .def("object_input", &Fusion::object_input)
      .def("trailing_input", &Fusion::trailing_input, "dtype"_a)
      .def("constant", &Fusion::constant, "number"_a, "dtype"_a)
      .def("size", &Fusion::size, "x"_a, "axis"_a)
      .def("sizes", &Fusion::sizes, "x"_a)
      .def("expect_sizes", &Fusion::expect_sizes, "x"_a, "sizes"_a, "argument"_a)
      .def("full", &Fusion::full, "sizes"_a, "fill"_a, "dtype"_a)
      .def("iota", &Fusion::iota, "count"_a)
      .def("random", &Fusion::random, "seed"_a, "stream"_a, "sizes"_a)
      .def("cast", &Fusion::cast, "x"_a, "dtype"_a)
      .def("reinterpret", &Fusion::reinterpret, "x"_a, "dtype"_a)
      .def("map", &Fusion::map, "op"_a, "operands"_a)
      .def("reduce", &Fusion::reduce, "reducer"_a, "x"_a, "axes"_a, "keep_axes"_a)
      .def("reduce_pair", &Fusion::reduce_pair, "reducer"_a, "x"_a, "axes"_a, "keep_axes"_a)
      .def("scan", &Fusion::scan, "combine"_a, "x"_a, "axis"_a)
      .def("sort", &Fusion::sort, "x"_a, "axis"_a, "count"_a, "descending"_a, "stable"_a)
      .def("recurrence", &Fusion::recurrence, "a"_a, "b"_a, "axis"_a, "initial"_a, "reverse"_a)
      .def("segment_reduce", &Fusion::segment_reduce, "name"_a, "values"_a, "splits"_a, "last_tie"_a)
      .def("segment_broadcast", &Fusion::segment_broadcast, "rows"_a, "splits"_a, "count"_a);
}

void bind_movement(FusionClass& fusion) {
  fusion.def("expand", &Fusion::expand, "x"_a, "sizes"_a)
      .def("reshape", &Fusion::reshape, "x"_a, "sizes"_a)
      .def("permute", &Fusion::permute, "x"_a, "order"_a)
      .def("squeeze", &Fusion::squeeze, "x"_a, "axes"_a, "expanded_too"_a = false)
      .def("unsqueeze", &Fusion::unsqueeze, "x"_a, "axes"_a)
      .def("slice", &Fusion::slice, "x"_a, "axis"_a, "start"_a, "stop"_a, "step"_a = 1)
      .def("flip", &Fusion::flip, "x"_a, "axes"_a)
      .def("windows", &Fusion::windows, "x"_a, "axis"_a, "size"_a, "step"_a = 1, "dilation"_a = 1)
      .def("as_strided", &Fusion::as_strided, "flat"_a, "sizes"_a, "strides"_a, "offset"_a = 0)
      .def("cat", &Fusion::cat, "tensors"_a, "axis"_a)
      .def("pad", &Fusion::pad, "x"_a, "widths"_a, "fill"_a = 0)
      .def("slice_scatter", &Fusion::slice_scatter, "base"_a, "update"_a, "axis"_a, "start"_a, "stop"_a,
           "step"_a = 1)
      .def("check", &Fusion::check, "x"_a, "holds"_a, "message"_a)
      .def("gather", &Fusion::gather, "source"_a, "sizes"_a, "subscripts"_a, "wrap"_a = false)
      .def("scatter", &Fusion::scatter, "base"_a, "updates"_a, "subscripts"_a, "combine"_a = "copy",
           "wrap"_a = false);
}

void bind_memory(FusionClass& fusion) {
  fusion
      .def("opaque", &Fusion::opaque, "callee"_a, "name"_a, "operands"_a, "numbers"_a, "is_product"_a = false)
      .def("product", &Fusion::product, "left"_a, "right"_a)
      .def("opaque_result", &Fusion::opaque_result, "call"_a, "position"_a, "dtype"_a, "sizes"_a, "strides"_a)
      .def("store", &Fusion::store, "x"_a, "strides"_a = py::none())
      .def("with_strides", &Fusion::with_strides, "x"_a, "strides"_a)
      .def("store_into", &Fusion::store_into, "input"_a, "x"_a)
      .def("output", &Fusion::output, "x"_a, "strides"_a = py::none());
}

// Binds a convolution, with these names for its operands. Its third has the type `Third`.
template <class Third>
void bind_convolution(FusionClass& fusion, const char* name, auto function, const char* first,
                      const char* second, const char* third) {
  const auto call = [function](Fusion& self, const Value& a, const Value& b, const Third& c,
                               const Shape& stride, const Shape& padding, const Shape& dilation,
                               bool multiplies_padding) {
    return function(self, a, b, c, {stride, padding, dilation, multiplies_padding});
  };
  fusion.def(name, call, py::arg(first), py::arg(second), py::arg(third), "stride"_a, "padding"_a,
             "dilation"_a, "multiplies_padding"_a = false);
}

void bind_composites(FusionClass& fusion) {
  bind_convolution<std::optional<Value>>(fusion, "depthwise_conv", &composites::depthwise_conv, "x", "weight",
                                         "bias");
  bind_convolution<Values>(fusion, "depthwise_conv_input_gradient",
                           &composites::depthwise_conv_input_gradient, "gradient", "weight", "sizes");
  bind_convolution<Values>(fusion, "depthwise_conv_weight_gradient",
                           &composites::depthwise_conv_weight_gradient, "gradient", "x", "sizes");
  fusion.def("count", &composites::count, "x"_a, "axes"_a)
      .def("mean", &composites::mean, "x"_a, "axes"_a, "keep_axes"_a)
      .def("var_mean", &composites::var_mean, "x"_a, "axes"_a, "correction"_a, "keep_axes"_a)
      .def("logsumexp", &composites::logsumexp, "x"_a, "axes"_a, "keep_axes"_a)
      .def("softmax", &composites::softmax, "x"_a, "axis"_a)
      .def("log_softmax", &composites::log_softmax, "x"_a, "axis"_a)
      .def("gelu", &composites::gelu, "x"_a, "tanh_approximation"_a)
      .def("silu", &composites::silu, "x"_a)
      .def("power", &composites::power, "base"_a, "exponent"_a)
      .def("layer_norm", &composites::layer_norm, "x"_a, "axes"_a, "weight"_a, "bias"_a, "epsilon"_a)
      .def("rms_norm", &composites::rms_norm, "x"_a, "axes"_a, "weight"_a, "epsilon"_a);
}

void bind_public_operations(py::module_& module) {
  using ops::ElementwiseOp;
  py::enum_<ops::Promotion>(module, "Promotion")
      .value("NVFUSER", ops::Promotion::NvFuser)
      .value("PYTORCH", ops::Promotion::PyTorch);
  py::class_<ops::Draw>(module, "Draw").def(py::init<Value, Value, Values, DType>());
  py::class_<ops::BatchNorm>(module, "BatchNorm")
      .def(py::init<OptionalValue, OptionalValue, OptionalValue, OptionalValue, Value, Value, bool>());
  py::class_<ElementwiseOp>(module, "ElementwiseOp")
      .def_readonly("name", &ElementwiseOp::name)
      .def_readonly("arity", &ElementwiseOp::arity)
      .def_property_readonly(
          "is_float_function",
          [](const ElementwiseOp& op) { return op.rule == ElementwiseOp::Rule::Float && find_op(op.name); })
      .def_readonly("doc", &ElementwiseOp::doc)
      .def("apply", &ElementwiseOp::apply);
  module.attr("ELEMENTWISE_OPS") =
      std::vector(ops::elementwise_table().begin(), ops::elementwise_table().end());
  module.def("op_apply", &ops::apply)
      .def("op_common_type", &ops::common_type)
      .def("op_clamp", &ops::clamp)
      .def("op_reduce", &ops::reduce)
      .def("op_var", &ops::var)
      .def("op_var_mean", &ops::var_mean)
      .def("op_welford", &ops::welford)
      .def("op_layer_norm", &ops::layer_norm)
      .def("op_rms_norm", &ops::rms_norm)
      .def("op_batch_norm", &ops::batch_norm)
      .def("op_scan", &ops::scan)
      .def("op_index", &ops::index)
      .def("op_index_put", &ops::index_put)
      .def("op_take", &ops::take)
      .def("op_gather", &ops::gather)
      .def("op_take_along_axis", &ops::take_along_axis)
      .def("op_scatter", &ops::scatter)
      .def("op_embedding", &ops::embedding)
      .def("op_triangle", &ops::triangle)
      .def("op_uniform", &ops::uniform)
      .def("op_normal", &ops::normal)
      .def("op_broadcast_sizes", &ops::broadcast_sizes)
      .def("op_broadcast", &ops::broadcast)
      .def("op_broadcast_in_dim", &ops::broadcast_in_dim)
      .def("op_slice", &ops::slice)
      .def("op_pad", &ops::pad)
      .def("op_iota", &ops::iota)
      .def("op_stride_order", &ops::stride_order)
      .def("op_add_output", &ops::add_output)
      .def("op_alias_output", &ops::alias_output);
}

}  // namespace

void bind_definition(py::module_& module) {
  bind_values(module);
  FusionClass fusion(module, "Fusion");
  fusion.def(py::init<>())
      .def("set_label", &Fusion::set_label, "label"_a)
      .def("__eq__", &Fusion::operator==, py::is_operator())
      .def("__hash__", &Fusion::hash)
      .def("__str__", &Fusion::str)
      .def(py::pickle([](const Fusion& self) { return py::bytes(self.save()); },
                      [](const py::bytes& bytes) { return Fusion::load(bytes); }))
      .def("copy", [](const Fusion& self) { return self; })
      .def_property_readonly("primitive_count", &Fusion::primitive_count)
      .def_property_readonly("output_count", &Fusion::output_count)
      .def_property_readonly("scatters", &Fusion::scatters)
      .def_property_readonly("written_inputs", &written_inputs)
      .def("check_unused", &Fusion::check_unused)
      .def("returning_writes", &Fusion::returning_writes)
      .def("reading_from_memory", &Fusion::reading_from_memory)
      .def("as_one_operation", &as_one_operation, "name"_a, "record"_a)
      .def("rounding", &rounding, "inputs"_a);
  bind_arithmetic(fusion);
  bind_movement(fusion);
  bind_memory(fusion);
  bind_composites(fusion);
  bind_public_operations(module);
}

}  // namespace fusewright::python

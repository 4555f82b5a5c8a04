// Checks a call's inputs against the fusion's declarations, then runs the Binder over its primitives.
#include "ir/definition/binding.h"

#include "ir/definition/binder.h"
#include "ir/definition/fusion.h"
#include "ir/passes/encoded_types.h"

namespace fusewright {
namespace {

void check_tensor(int position, const InputDeclaration& declared, const InputFacts& facts) {
  if (facts.dtype != declared.dtype) {
    fail(ErrorKind::Type, "input ", position, " must have dtype ", name_of(declared.dtype), ", but has ",
         name_of(facts.dtype));
  }
  if (facts.sizes.size() != declared.sizes.size()) {
    fail(ErrorKind::Value, "input ", position, " must have rank ", declared.sizes.size(), ", but has rank ",
         facts.sizes.size(), " (shape ", shape_text(facts.sizes), ')');
  }
  if (facts.strides.size() != facts.sizes.size()) {
    fail(ErrorKind::Value, "input ", position, " must have ", facts.sizes.size(), " strides, but has ",
         facts.strides.size());
  }
  check_shape(facts.sizes, declared.sizes, text("input ", position));
}

void check_inputs(const std::vector<InputDeclaration>& declarations, std::span<const InputFacts> inputs) {
  if (inputs.size() != declarations.size()) {
    fail(ErrorKind::Value, "the fusion takes ", declarations.size(),
         declarations.size() == 1 ? " input" : " inputs", ", but got ", inputs.size());
  }
  for (int position = 0; position < length(inputs); ++position) {
    const InputDeclaration& declared = declarations[position];
    if (declared.kind == InputDeclaration::Kind::Tensor ||
        declared.kind == InputDeclaration::Kind::HostTensor) {
      check_tensor(position, declared, inputs[position]);
    } else if (declared.sets_shape && !inputs[position].value) {
      fail(ErrorKind::Value, "input ", position, " sets a shape, so it must come with its value");
    }
  }
}

}  // namespace

const std::vector<InputDeclaration>& input_declarations(const Fusion& fusion) { return fusion.inputs_; }

Graph bind(const Fusion& fusion, std::span<const InputFacts> inputs) {
  check_inputs(fusion.inputs_, inputs);
  Binder binder(fusion.inputs_, inputs, fusion.trailing_count_, fusion.primitive_count());
  for (const Primitive& primitive : fusion.primitives_) {
    try {
      binder.visit(primitive);
    } catch (const Error& error) {
      fail(error.kind(), fusion.labels_[primitive.label], ": ", error.what());
    }
  }
  Graph graph = std::move(binder.builder).finish();
  for (const auto& [output, id] : fusion.aliasing_outputs_) {
    const auto write =
        std::ranges::find(fusion.writes_, id, [](const auto& entry) { return entry.second.id; });
    if (write == fusion.writes_.end()) continue;
    const NodeId input = graph.inputs[write->first];
    graph.outputs[output] = {input, graph[input].as<Input>().strides};
  }
  return expand_encoded_types(std::move(graph));
}

}  // namespace fusewright

// Formats each kind of node as a name, operands and attributes.
#include "ir/printer.h"

#include <algorithm>

#include "ir/support/text.h"

namespace fusewright {
namespace {

std::string indices_text(const Indices& indices) {
  std::vector<std::string> parts;
  parts.reserve(indices.size());
  for (const Index& index : indices) parts.push_back(index.str());
  return text('[', join(parts), ']');
}

// An operation's name, and the attributes that follow its operands.
struct Description {
  std::string name;
  std::vector<std::string> attributes;
};

Description describe(const Input& input) {
  Description result{"input", {text(input.position)}};
  if (input.by_value) result.attributes.emplace_back("by value");
  if (!input.strides.empty()) result.attributes.push_back("strides=" + shape_text(input.strides));
  if (input.alignment != kMaxAlignment) result.attributes.push_back(text("alignment=", input.alignment));
  if (input.overlap_class >= 0) result.attributes.push_back(text("overlap_class=", input.overlap_class));
  return result;
}

Description describe(const Constant& constant) {
  Description result{"constant", {constant.value.str()}};
  if (constant.from_sizes) result.attributes.emplace_back("from sizes");
  return result;
}

Description describe(const Iota& /*iota*/) { return {"iota", {}}; }
Description describe(const Map& map) { return {text(info(map.op).name), {}}; }
Description describe(const Cast& cast) { return {cast.reinterpret ? "reinterpret" : "cast", {}}; }
Description describe(const View& view) { return {"view", {indices_text(view.source)}}; }
Description describe(const Concat& concat) { return {"concat", {text("axis=", concat.axis)}}; }
Description describe(const Random& /*random*/) { return {"random", {}}; }

Description describe(const Gather& gather) {
  return {"gather", {indices_text(gather.source), "limits=" + shape_text(gather.limits)}};
}

Description describe(const Scatter& scatter) {
  return {scatter.combine == Op::Copy ? "scatter" : text("scatter_", info(scatter.combine).name),
          {indices_text(scatter.target), "limits=" + shape_text(scatter.limits)}};
}

Description describe(const Reduce& reduce) {
  Description result{text(reduce.combiner().name), {text("axes=[", join(reduce.axes), ']')}};
  if (reduce.rate != 1) result.attributes.push_back(text("rate=", reduce.rate));
  if (!reduce.finishes) result.attributes.emplace_back("partial");
  return result;
}

Description describe(const Scan& scan) {
  Description result{scan.combine == Op::Fma ? "recurrence" : text("scan_", info(scan.combine).name),
                     {text("axis=", scan.axis)}};
  if (scan.reverse) result.attributes.emplace_back("reverse");
  return result;
}

Description describe(const Segments& segments) {
  Description result{text("segment_", info(segments.combine).name), {}};
  if (segments.chunk > 0) result.attributes.push_back(text("chunk=", segments.chunk));
  return result;
}

Description describe(const RowSearch& search) { return {"search", {text("step=", search.step)}}; }
Description describe(const Fold& fold) { return {text("fold_", info(fold.combine).name), {}}; }

Description describe(const Opaque& opaque) {
  // The name comes from a user, and the text may end up in a comment of a kernel.
  std::string name = opaque.name;
  std::ranges::replace_if(name, [](char c) { return c < ' ' || c > '~' || c == '\\' || c == '*'; }, '?');
  Description result{"call", {name}};
  for (const Scalar& number : opaque.numbers) result.attributes.push_back(number.str());
  return result;
}

Description describe(const Result& picked) {
  Description result{"result", {text(picked.position)}};
  if (!picked.strides.empty()) result.attributes.push_back("strides=" + shape_text(picked.strides));
  return result;
}

Description describe(const Store& store) {
  Description result{"store", {"strides=" + shape_text(store.strides)}};
  if (!store.fresh) result.attributes.emplace_back("shareable");
  if (store.into) result.attributes.push_back(text("into input ", *store.into));
  if (store.ends_kernel) result.attributes.emplace_back("ends the kernel");
  return result;
}

Description describe_node(const Node& node) {
  return std::visit([](const auto& operation) { return describe(operation); }, node.operation);
}

}  // namespace

std::string operation_name(const Node& node) { return describe_node(node).name; }

std::string node_text(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const auto [name, attributes] = describe_node(node);
  std::vector<std::string> arguments;
  arguments.reserve(node.operands.size() + attributes.size());
  for (const NodeId operand : node.operands) arguments.push_back(text('%', operand));
  arguments.insert(arguments.end(), attributes.begin(), attributes.end());
  return text('%', id, ": ", name_of(node.dtype), shape_text(node.shape), " = ", name, '(', join(arguments),
              ')');
}

std::string graph_text(const Graph& graph) {
  std::string out;
  for (NodeId id = 0; id < graph.size(); ++id) out += node_text(graph, id) + '\n';
  for (const Output& output : graph.outputs) {
    out += text("output %", output.node, ", strides=", shape_text(output.strides), '\n');
  }
  return out;
}

}  // namespace fusewright

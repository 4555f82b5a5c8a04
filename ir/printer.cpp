// Formats each kind of node as a name, operands and attributes.
#include "ir/printer.h"

#include <algorithm>
#include <array>
#include <utility>

#include "ir/support/text.h"

namespace fusewright {
namespace {

// An operation's name, and then the attributes that follow its operands. Empty ones are left out.
using Description = std::vector<std::string>;

template <class... Parts>
std::string text_if(bool holds, const Parts&... parts) {
  return holds ? text(parts...) : "";
}

std::string indices_text(const Indices& indices) {
  std::vector<std::string> parts(indices.size());
  std::ranges::transform(indices, parts.begin(), &Index::str);
  return text('[', join(parts), ']');
}

Description describe(const Input& input) {
  return {"input",
          text(input.position),
          text_if(input.by_value, "by value"),
          text_if(!input.strides.empty(), "strides=", shape_text(input.strides)),
          text_if(input.alignment != kMaxAlignment, "alignment=", input.alignment),
          text_if(input.overlap_class >= 0, "overlap_class=", input.overlap_class)};
}

Description describe(const Constant& constant) {
  return {"constant", constant.value.str(), text_if(constant.from_sizes, "from sizes")};
}

Description describe(const Iota& /*iota*/) { return {"iota"}; }
Description describe(const Map& map) { return {text(info(map.op).name)}; }
Description describe(const Cast& cast) { return {cast.reinterpret ? "reinterpret" : "cast"}; }
Description describe(const View& view) { return {"view", indices_text(view.source)}; }
Description describe(const Concat& concat) { return {"concat", text("axis=", concat.axis)}; }
Description describe(const Random& /*random*/) { return {"random"}; }
Description describe(const RowSearch& search) { return {"search", text("step=", search.step)}; }
Description describe(const Fold& fold) { return {text("fold_", info(fold.combine).name)}; }

Description describe(const Gather& gather) {
  return {"gather", indices_text(gather.source), "limits=" + shape_text(gather.limits)};
}

Description describe(const Scatter& scatter) {
  if (scatter.limits.empty() && scatter.combine == Op::Copy) return {"update", indices_text(scatter.target)};
  return {"scatter" + text_if(scatter.combine != Op::Copy, '_', info(scatter.combine).name),
          indices_text(scatter.target), "limits=" + shape_text(scatter.limits)};
}

Description describe(const Reduce& reduce) {
  return {text(reduce.is_contraction ? "matmul" : reduce.combiner().name),
          text("axes=[", join(reduce.axes), ']'), text_if(reduce.rate != 1, "rate=", reduce.rate),
          text_if(!reduce.finishes, "partial")};
}

Description describe(const Scan& scan) {
  return {scan.combine == Op::Fma ? "recurrence" : text("scan_", info(scan.combine).name),
          text("axis=", scan.axis), text_if(scan.reverse, "reverse")};
}

Description describe(const ArgSort& sort) {
  return {"argsort", text("axis=", sort.axis), text_if(sort.descending, "descending"),
          text_if(sort.stable, "stable")};
}

Description describe(const Sort& sort) {
  constexpr std::array kNames = {"sort", "merge", "running_top_k", "select", "rank"};
  return {kNames.at(static_cast<size_t>(sort.kind)), text("axis=", sort.axis)};
}

Description describe(const Segments& segments) {
  return {text("segment_", info(segments.combine).name),
          text_if(segments.chunk > 0, "chunk=", segments.chunk)};
}

Description describe(const Opaque& opaque) {
  Description result{"call", opaque.name};
  // The name comes from a user, and the text may end up in a comment of a kernel.
  std::ranges::replace_if(result[1], [](char c) { return c < ' ' || c > '~' || c == '\\' || c == '*'; }, '?');
  for (const Scalar& number : opaque.numbers) result.push_back(number.str());
  return result;
}

Description describe(const Result& result) {
  return {"result", text(result.position),
          text_if(!result.strides.empty(), "strides=", shape_text(result.strides))};
}

Description describe(const Store& store) {
  return {"store",
          "strides=" + shape_text(store.strides),
          text_if(!store.fresh, "shareable"),
          store.into ? text("into input ", *store.into) : "",
          text_if(store.ends_kernel, "ends the kernel"),
          text_if(store.is_check, "a check")};
}

Description describe_node(const Node& node) {
  return std::visit([](const auto& operation) { return describe(operation); }, node.operation);
}

}  // namespace

std::string operation_name(const Node& node) { return describe_node(node)[0]; }

std::string node_text(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  Description arguments = describe_node(node);
  const std::string name =
      std::exchange(arguments[0], text_if(!node.operands.empty(), '%', join(node.operands, ", %")));
  std::erase(arguments, "");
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

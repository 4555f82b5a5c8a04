#include <algorithm>
#include <map>

#include "codegen/kernel.h"
#include "codegen/lowering/body.h"
#include "codegen/lowering/parameters.h"
#include "codegen/prelude.h"
#include "ir/printer.h"
#include "ir/support/text.h"
#include "scheduler/domain/domain.h"
#include "scheduler/plan_text.h"

namespace fusewright {
namespace {

constexpr int kFirstDependentLaunchArchitecture = 90;
constexpr size_t kNamedOperations = 3;

// After the operations that stand out most, in their own order.
std::string kernel_name(const Graph& graph) {
  constexpr int kStructural = 1000;
  std::vector<std::pair<int, std::string>> operations;
  for (const Node& node : graph.nodes) {
    const bool is_structural = node.is<Reduce>() || node.is<Scan>() || node.is<Gather>() ||
                               node.is<Scatter>() || node.is<Random>() || table_of(node);
    if (!is_structural && !node.is<Map>() && !node.is<Concat>()) continue;
    const int weight = node.is<Map>() ? info(node.as<Map>().op).instructions : 0;
    std::pair operation(is_structural ? kStructural : weight, operation_name(node));
    if (std::ranges::count(operations, operation) == 0) operations.push_back(std::move(operation));
  }
  while (operations.size() > kNamedOperations) operations.erase(std::ranges::min_element(operations));
  std::string name = operations.empty() ? "fw_copy" : "fw";
  for (const auto& operation : operations) name += '_' + operation.second;
  return name;
}

Guarded member_call(const Function& function, int first, int count, int first_word) {
  const std::string words =
      text("table.words + ", first_word, " + (member - ", first, ") * ", function.parameters.size());
  Invoke call{function.name, {}, {"block_index"}};
  for (const Parameter& parameter : function.parameters) {
    call.arguments.push_back(text("from_word<", parameter.type, ">(words[", call.arguments.size() - 1, "])"));
  }
  return {text("member >= ", first, " && member < ", first + count),
          {{Declare{Storage::Constant, "u64*", "words", words}}, {call}}};
}

// Members of one structure share a function, and each has its arguments in the kernel's table.
Kernel shared_kernel(const Launch& launch, const BodyOptions& options) {
  struct Kind {
    Function function;
    std::vector<const Body*> members;
    std::vector<Argument> arguments;
  };
  std::vector<Kind> kinds;
  std::map<std::string, size_t> by_text;
  for (const Body& body : launch.bodies) {
    LoweredBody lowered = lower_body(body, options);
    const auto [entry, is_new] = by_text.try_emplace(print_cuda(lowered.function), kinds.size());
    Kind& kind = is_new ? kinds.emplace_back(std::move(lowered.function)) : kinds[entry->second];
    kind.members.push_back(&body);
    kind.arguments.insert(kind.arguments.end(), lowered.arguments.begin(), lowered.arguments.end());
  }
  Kernel kernel{.name = kernel_name(launch.bodies[0].domain->graph) + "_many",
                .blocks = 0,
                .threads = launch.bodies[0].tile.threads()};
  for (const Kind& kind : kinds) {
    for (const Body* member : kind.members) {
      kernel.arguments.push_back({.bits = static_cast<uint64_t>(kernel.blocks)});
      kernel.blocks += member->tile.blocks();
    }
  }
  Function entry{.remarks = {launch_text(launch)},
                 .name = kernel.name,
                 .threads = kernel.threads,
                 .resident_blocks = INT32_MAX};
  entry.body.push_back({Declare{Storage::Constant, "int", "member",
                                text("find_member<", launch.bodies.size(), ">(table.words)")}});
  entry.body.push_back(
      {Declare{Storage::Constant, "u32", "block_index", "blockIdx.x - u32(table.words[member])"}});
  if (options.is_dependent_launch) append_dependent_launch(entry.body);
  int first = 0;
  for (Kind& kind : kinds) {
    Function& function = kind.function;
    function.name = text("body", &kind - kinds.data());
    entry.resident_blocks = std::min(entry.resident_blocks, function.resident_blocks);
    entry.body.push_back({member_call(function, first, length(kind.members), length(kernel.arguments))});
    first += length(kind.members);
    kernel.arguments.insert(kernel.arguments.end(), kind.arguments.begin(), kind.arguments.end());
    function.parameters.insert(function.parameters.begin(), {"u32", "block_index"});
    function.is_kernel = false;
    kernel.source += print_cuda(function) + '\n';
  }
  entry.parameters = {{text("TABLE(", kernel.arguments.size(), ')'), "table"}};
  kernel.source += print_cuda(entry);
  return kernel;
}

Kernel single_kernel(const Body& body, const BodyOptions& options) {
  LoweredBody lowered = lower_body(body, options);
  lowered.function.name = kernel_name(body.domain->graph);
  return {.name = lowered.function.name,
          .source = print_cuda(lowered.function),
          .blocks = body.tile.blocks(),
          .threads = body.tile.threads(),
          .cluster = body.tile.cluster(),
          .arguments = std::move(lowered.arguments)};
}

}  // namespace

Kernel generate_kernel(const Launch& launch, const Device& device, Form form) {
  const bool is_dependent_launch = device.architecture >= kFirstDependentLaunchArchitecture;
  Kernel kernel = launch.bodies.size() == 1
                      ? single_kernel(launch.bodies[0], {form, is_dependent_launch})
                      : shared_kernel(launch, {Form::Dynamic, is_dependent_launch, true});
  kernel.source = prelude_for(kernel.source) + '\n' + kernel.source;
  kernel.is_dependent_launch = is_dependent_launch;
  fill_in_fixed_numbers(kernel.arguments);
  return kernel;
}

}  // namespace fusewright

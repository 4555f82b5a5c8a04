// Implements kernel.h: lowers each body of a launch, joins them into one kernel, and prints it.
#include <algorithm>
#include <iterator>

#include "codegen/cuda_printer.h"
#include "codegen/kernel.h"
#include "codegen/lowering/body.h"
#include "codegen/lowering/parameters.h"
#include "ir/printer.h"
#include "ir/support/text.h"
#include "scheduler/cost/crowding.h"
#include "scheduler/domain/domain.h"
#include "scheduler/hardware.h"
#include "scheduler/plan_text.h"

namespace fusewright {
namespace {

constexpr size_t kNamedOperations = 3;

// Names a kernel after its reductions, scans and indexing and its most expensive operations, in graph order.
std::string kernel_name(const Graph& graph) {
  constexpr int kStructural = 1000;
  std::vector<std::pair<int, std::string>> operations;
  for (const Node& node : graph.nodes) {
    const bool is_structural = node.is<Reduce>() || node.is<Scan>() || node.is<Sort>() || node.is<Gather>() ||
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

// Calls `function` if the block belongs to one of the `count` members from `first` on. Their arguments lie in
// the table from `first_word` on.
If member_call(const Function& function, int first, int count, int first_word) {
  const Expr member = var("member");
  const Expr words = var("words");
  std::vector<Expr> arguments = {var("block_index")};
  for (const Parameter& parameter : function.parameters)
    arguments.push_back(call("from_word", {parameter.type}, {words[arguments.size() - 1]}));
  const Expr own_words = var("table.words") + first_word + (member - first) * function.parameters.size();
  return {member >= first && member < first + count,
          {Let{CType("u64").const_pointer(), words, own_words, /*is_mutable=*/true},
           call(function.name, std::move(arguments))}};
}

// A horizontal fusion: independent bodies, its members, in one launch. Members that lower to equal functions
// use one copy. The kernel's one parameter is a table of each member's first block, and then their arguments.
Kernel horizontal_kernel(const Launch& launch, bool is_dependent_launch) {
  // A body on tensor cores has work to do before it waits for the previous kernel.
  const auto starts_early = [](const Body& body) { return body.tile.tensor_cores.starts_early; };
  const bool members_wait = is_dependent_launch && std::ranges::any_of(launch.bodies, starts_early);
  const BodyOptions options{ShapeForm::Dynamic, is_dependent_launch, /*is_member=*/true, members_wait};
  struct Callers {
    std::vector<const Body*> members;
    std::vector<Argument> arguments;
  };
  std::vector<Function> functions;
  std::vector<Callers> callers;  // of each function
  for (const Body& body : launch.bodies) {
    LoweredBody lowered = lower_body(body, options);
    const size_t k = std::ranges::find(functions, lowered.function) - functions.begin();
    if (k == functions.size()) functions.push_back(std::move(lowered.function));
    callers.resize(functions.size());
    callers[k].members.push_back(&body);
    std::ranges::copy(lowered.arguments, std::back_inserter(callers[k].arguments));
  }
  Kernel kernel{.name = kernel_name(launch.bodies[0].domain->graph) + "_many",
                .blocks = 0,
                .threads = launch.bodies[0].tile.threads()};
  for (const Callers& each : callers) {
    for (const Body* member : each.members) {
      kernel.arguments.push_back({.bits = static_cast<uint64_t>(kernel.blocks)});
      kernel.blocks += member->tile.blocks();
    }
  }
  Function entry{.comments = {launch_text(launch)},
                 .name = kernel.name,
                 .threads = kernel.threads,
                 .resident_blocks = INT32_MAX};
  const CType u32("u32");
  const Expr table = var("table.words");
  entry.body += Let{DType::Int32, var("member"), call("find_member", {launch.bodies.size()}, {table})};
  entry.body += Let{u32, var("block_index"), block_index() - cast(u32, table[var("member")])};
  if (is_dependent_launch && !members_wait) entry.body += dependent_launch();
  int first = 0;
  for (int k = 0; k < length(functions); ++k) {
    Function& function = functions[k];
    const int count = length(callers[k].members);
    function.name = text("body", k);
    entry.resident_blocks = std::min(entry.resident_blocks, function.resident_blocks);
    entry.body += member_call(function, first, count, length(kernel.arguments));
    first += count;
    std::ranges::copy(callers[k].arguments, std::back_inserter(kernel.arguments));
    function.parameters.insert(function.parameters.begin(), {u32, var("block_index")});
    function.is_kernel = false;
  }
  entry.table_words = length(kernel.arguments);
  functions.push_back(std::move(entry));
  kernel.source = print_cuda(functions);
  return kernel;
}

Kernel single_kernel(const Body& body, const BodyOptions& options) {
  LoweredBody lowered = lower_body(body, options);
  lowered.function.name = kernel_name(body.domain->graph);
  return {.name = lowered.function.name,
          .source = print_cuda({&lowered.function, 1}),
          .blocks = body.tile.blocks(),
          .threads = body.tile.threads(),
          .cluster = body.tile.cluster(),
          .arguments = std::move(lowered.arguments)};
}

}  // namespace

Kernel generate_kernel(const Launch& launch, const Device& device, ShapeForm form) {
  const bool is_dependent_launch = device.architecture >= kFirstDependentLaunchArchitecture;
  Kernel kernel =
      launch.bodies.size() == 1
          ? single_kernel(launch.bodies[0], {form, is_dependent_launch, false, is_dependent_launch})
          : horizontal_kernel(launch, is_dependent_launch);
  kernel.is_dependent_launch = is_dependent_launch;
  if (const Body& body = launch.bodies[0]; launch.bodies.size() == 1)
    kernel.crowding_registers = crowding_registers(*body.domain, body.tile, device);
  resolve_immediates(kernel.arguments);
  return kernel;
}

}  // namespace fusewright

#include "runtime/dump.h"

#include <cstdlib>
#include <filesystem>

#include "ir/printer.h"
#include "ir/support/error.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/support/files.h"
#include "runtime/support/parallel.h"

namespace fusewright {
namespace {

void write(const std::string& folder, const std::string& name, std::string_view bytes) {
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  if (!write_file_atomically(text(folder, '/', name), bytes)) {
    fail(ErrorKind::Environment, "FUSEWRIGHT_DUMP should name a folder that can be written, but is '", folder,
         "'");
  }
}

std::string stem(std::string_view name, std::string_view contents) {
  return text(name, '_', checksum_text(contents).substr(8));
}

void dump_binary(const std::string& folder, const Kernel& kernel, int architecture) {
  const std::string name = text(stem(kernel.name, kernel.source), ".sm_", architecture);
  std::shared_ptr<const Binary> binary;
  try {
    binary = compile_cuda(kernel.source, architecture);
  } catch (const Error& error) {
    write(folder, name + ".log", error.what());
    return;
  }
  write(folder, name + ".ptx", binary->ptx);
  write(folder, name + ".cubin", binary->cubin);
}

}  // namespace

const char* dump_folder() {
  const char* folder = std::getenv("FUSEWRIGHT_DUMP");
  return folder != nullptr && *folder != '\0' ? folder : nullptr;
}

void dump_graph(const std::string& folder, const Graph& graph) {
  const std::string ir = graph_text(graph);
  write(folder, stem("fusion", ir) + ".ir", ir);
}

void dump_source(const std::string& folder, const Kernel& kernel) {
  write(folder, stem(kernel.name, kernel.source) + ".cu", kernel.source);
}

void dump_plan(const std::string& folder, const CompiledPlan& compiled, int architecture) {
  std::vector<const Kernel*> kernels;
  std::string description = compiled.str();
  for (int step = 0; step < length(compiled.executable.steps); ++step) {
    for (const Kernel& kernel : compiled.executable.steps[step].kernels) {
      kernels.push_back(&kernel);
      description += text("\nstep ", step, " runs ", stem(kernel.name, kernel.source), ".cu");
    }
  }
  const std::string ir = graph_text(compiled.plan.graph);
  const std::string name = stem("fusion", ir + description);
  write(folder, name + ".ir", ir);
  write(folder, name + ".plan", description + '\n');
  run_in_parallel(length(kernels), [&](int k) {
    dump_source(folder, *kernels[k]);
    dump_binary(folder, *kernels[k], architecture);
  });
}

}  // namespace fusewright

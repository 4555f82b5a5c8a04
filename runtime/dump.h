// The files that FUSEWRIGHT_DUMP asks for. Each is named by a hash of its contents.
#pragma once

#include <string>

#include "runtime/compiled_plan.h"

namespace fusewright {

// Null unless the variable names a folder.
const char* dump_folder();

// These make the folder. One that cannot be written is an environment error.
void dump_graph(const std::string& folder, const Graph& graph);
void dump_source(const std::string& folder, const Kernel& kernel);
// The graph, the plan, and each kernel's source, PTX and cubin. Where NVRTC gives none, a log says why.
void dump_plan(const std::string& folder, const CompiledPlan& compiled, int architecture);

}  // namespace fusewright

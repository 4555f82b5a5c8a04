// The CPU executor, which runs host arrays unless the simulator or the evaluator is asked for.
//
// The scheduler cuts the graph into kernels as it does for a GPU. Each kernel's domain then becomes a
// *routine*:
//   1. blocking.h cuts its loops into blocks that fit the cache.
//   2. lowering.h turns its instructions into calls of primitives/, each of which handles one block.
//   3. interpreter.h runs those calls, block after block, on the threads of threads.h.
// Nothing is compiled at run time.
#pragma once

#include <memory>

#include "runtime/program.h"

namespace fusewright {

// Takes a simplified graph.
std::shared_ptr<const Program> cpu_program(Graph graph, Order order);

}  // namespace fusewright

// Lowers a domain's instructions to a routine's loops.
//
// It starts from the writes, and computes each value in the loop that needs it. A reduction is a loop of its
// own, a *pass*, which ends before its result is used; so an online reduction takes two. A value that two
// passes need is computed in both, unless one block holds the whole row, where the passes are no loops at
// all.
#pragma once

#include "runtime/cpu/routine.h"

namespace fusewright::cpu {

// Registers have no memory yet, and no loop is shared among threads.
Routine lower_domain(const Domain& domain, Blocking blocking);

}  // namespace fusewright::cpu

// The instructions of window sums (windows.h), for lower_graph().
#pragma once

#include <functional>

#include "scheduler/domain/instruction_builder.h"
#include "scheduler/domain/windows.h"

namespace fusewright {

// Gives a factor or a mask at an index of the terms. Its loads are to be issued before this row of taps.
using TapValue = std::function<InstructionId(NodeId, const Indices&, int row)>;

// The sum at one index, as a chain of fmas in the order of its taps. With `may_stagger`, a window of many
// rows loads them as it goes, one row ahead, to save registers.
InstructionId unrolled_sum(InstructionBuilder& builder, const Graph& graph, const WindowSum& sum, Indices at,
                           bool may_stagger, const TapValue& tap_value);

// `value` where the guard `inside` holds, and elsewhere `fill`. The padding of several axes takes one select,
// and zeros around a load take none.
InstructionId padded_tap(InstructionBuilder& builder, InstructionId inside, InstructionId value,
                         InstructionId fill);

// A term of a sum that counts only where `mask` holds, if there is one.
struct MaskedTerm {
  InstructionId term = kNoInstruction;
  InstructionId mask = kNoInstruction;
};
// Takes apart `where(a, where(b, term, 0), 0)` and its like, so that a masked product is still one fma.
MaskedTerm unmasked(InstructionBuilder& builder, InstructionId term);

}  // namespace fusewright

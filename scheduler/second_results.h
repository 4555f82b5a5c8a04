// The second result of each paired reduction. Each function takes a reduction over the same terms as the
// first, whose pivot is the first result.
#pragma once

#include <utility>

#include "scheduler/value_list.h"

namespace fusewright {

ValueId sum_of_exponentials(ValueList& list, Value sum);
// Gives the count of the terms too, which in the end is `elements`.
std::pair<ValueId, ValueId> sum_of_squares(ValueList& list, Value sum, int64_t elements);
ValueId first_position(ValueList& list, Value first, const Index& position);

}  // namespace fusewright

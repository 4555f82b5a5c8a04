// A kernel's prelude: the device helpers that it uses, out of the hand-written ones in codegen/device/.
#pragma once

#include <string>
#include <string_view>

namespace fusewright {

// The text of every helper that `body` names, directly or through other helpers, in a valid order.
// `body` is CUDA C, or just a list of names.
std::string prelude_for(std::string_view body);

}  // namespace fusewright

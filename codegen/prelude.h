// The device helpers of codegen/device/, from which each kernel takes only what it uses.
#pragma once

#include <string>
#include <string_view>

namespace fusewright {

// The text of every helper that `body` names, directly or through other helpers, in a valid order.
std::string prelude_for(std::string_view body);

}  // namespace fusewright

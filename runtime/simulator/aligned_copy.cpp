#include "runtime/simulator/aligned_copy.h"

#include <algorithm>

#include "ir/graph.h"

namespace fusewright::simulator {

AlignedCopy::AlignedCopy(const Region& original, const std::byte* first_element)
    : original_(original), memory_(original.bytes + kMaxAlignment), copy_(original) {
  const auto unpadded = reinterpret_cast<uintptr_t>(memory_.data() + (first_element - original.begin));
  copy_.begin = memory_.data() + -unpadded % kMaxAlignment;
  std::copy_n(original.begin, original.bytes, copy_.begin);
  if (original.writable) before_.assign(original.begin, original.begin + original.bytes);
}

uint64_t AlignedCopy::moved(uint64_t address) const {
  return address - reinterpret_cast<uint64_t>(original_.begin) + reinterpret_cast<uint64_t>(copy_.begin);
}

void AlignedCopy::write_back() const {
  for (size_t k = 0; k < before_.size(); ++k) {
    if (copy_.begin[k] != before_[k]) original_.begin[k] = copy_.begin[k];
  }
}

}  // namespace fusewright::simulator

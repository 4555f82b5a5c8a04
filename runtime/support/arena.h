// Memory on the stack for the lists of one call, so that a small call never touches the heap.
#pragma once

#include <array>
#include <cstddef>
#include <memory_resource>

namespace fusewright {

class Arena : public std::pmr::monotonic_buffer_resource {
 public:
  Arena() : monotonic_buffer_resource(&bytes_, sizeof bytes_) {}

 private:
  alignas(std::max_align_t) std::array<std::byte, 4096> bytes_;
};

}  // namespace fusewright

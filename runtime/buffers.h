// The buffers of one run of a program, and the calls that it makes on them through the host.
#pragma once

#include <algorithm>

#include "runtime/program.h"
#include "runtime/support/arena.h"

namespace fusewright {

// A small run takes no memory from the heap.
class Buffers {
 public:
  // The inputs are the first buffers.
  Buffers(size_t count, std::span<const Handle> inputs, Host& host) : host_(host), handles_(count, &arena_) {
    std::ranges::copy(inputs, handles_.begin());
  }

  Handle& operator[](BufferId id) { return handles_[id]; }
  std::pmr::memory_resource* memory() { return &arena_; }

  Handle tensor(const TensorRef& ref) {
    const Handle& base = handles_[ref.buffer];
    return ref.whole ? base : host_.view(base, ref.sizes, ref.strides, ref.offset);
  }

  void make_call(const Call& call) {
    arguments_.clear();
    for (const TensorRef& ref : call.arguments) arguments_.push_back(tensor(ref));
    const std::vector<Handle> results = host_.call(call.callee, arguments_);
    for (size_t k = 0; k < arguments_.size(); ++k) {
      if (!call.arguments[k].whole) host_.release(arguments_[k]);
    }
    for (size_t k = 0; k < std::max(results.size(), call.results.size()); ++k) {
      const std::optional<BufferId> buffer = k < call.results.size() ? call.results[k] : std::nullopt;
      if (buffer) {
        handles_[*buffer] = results.at(k);
      } else if (k < results.size()) {
        host_.release(results[k]);
      }
    }
  }

 private:
  Host& host_;
  Arena arena_;
  Handles handles_;
  Handles arguments_{&arena_};
};

}  // namespace fusewright

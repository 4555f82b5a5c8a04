// Runs a kernel that a test writes out itself.
#pragma once

#include <cstring>
#include <string>
#include <vector>

#include "codegen/prelude.h"
#include "ir/support/text.h"
#include "runtime/simulator/simulator.h"

namespace fusewright {

struct Dimensions {
  int64_t blocks = 1;
  int threads = 32;
  int cluster = 1;
};

inline constexpr std::string_view kScatterStore = R"(template <class T>
DEVICE void scatter_store(T* p, typename Format<T>::Value value) {
  const typename Format<T>::Value one[] = {value};
  store<sizeof(T), Scattered>(p, pack<T>(one));
}
)";

// In the body, `at` is the thread's index in the grid, and `scatter_store` writes one element.
inline Kernel written_kernel(Dimensions size, std::string_view parameters, std::string_view body) {
  const std::string head = size.cluster > 1
                               ? text("CLUSTER_KERNEL(", size.threads, ", 1, ", size.cluster, ")")
                               : text("KERNEL(", size.threads, ", 1)");
  const std::string code =
      text(kScatterStore, head, " fw_test(", parameters, ") {\n  const int at = blockIdx.x * ", size.threads,
           " + threadIdx.x;\n", body, "\n}\n");
  return {"fw_test", prelude_for(code) + code, size.blocks, size.threads, size.cluster};
}

// A vector is memory, read-only if it is const; anything else is passed by value.
struct Arguments {
  template <class... Values>
  explicit Arguments(Values&&... values) {
    (add(values), ...);
  }

  void add(Region region) {
    words.push_back(reinterpret_cast<uint64_t>(region.begin));
    regions.push_back(region);
  }
  template <class T>
  void add(std::vector<T>& memory) {
    add(Region{reinterpret_cast<std::byte*>(memory.data()), memory.size() * sizeof(T), true});
  }
  template <class T>
  void add(const std::vector<T>& memory) {
    add(const_cast<std::vector<T>&>(memory));
    regions.back().writable = false;
  }
  template <class T>
  void add(T value) {
    std::memcpy(&words.emplace_back(), &value, sizeof(value));
  }

  std::vector<uint64_t> words;
  std::vector<Region> regions;
};

template <class... Values>
void run_simulated(const Kernel& kernel, Values&&... values) {
  const Arguments arguments(values...);
  simulate(kernel, arguments.words, arguments.regions);
}

// On the GPU if there is one that can run the kernel, else on the simulator. Regions must not overlap.
void run_on_best_device(const Kernel& kernel, const Arguments& arguments);

template <class... Values>
void run(const Kernel& kernel, Values&&... values) {
  run_on_best_device(kernel, Arguments(values...));
}

}  // namespace fusewright

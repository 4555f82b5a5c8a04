// A libcuda.so.1 with two H100s that run nothing. It keeps the driver's rules on contexts and on capture,
// and records what it is asked.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace mock_driver {

inline constexpr uint64_t kMemory = uint64_t{1} << 40;  // the address of every allocation

struct Launch {
  std::string name;
  int device = 0;
  CUcontext context = nullptr;
  unsigned blocks = 0;
  unsigned threads = 0;
  void* stream = nullptr;
  bool is_dependent = false;
  bool large_clusters = false;
  std::vector<uint64_t> parameters;
};

// Any thread may call the driver. Tests look at this, or change it, only while none does.
struct State {
  bool capturing = false;  // loading and allocating then need the relaxed mode
  bool recording = true;
  int version = 13000;
  int architecture = 90;
  int largest_cluster = 16;
  CUresult start_result = CUDA_SUCCESS;
  CUresult module_result = CUDA_SUCCESS;
  CUresult function_result = CUDA_SUCCESS;
  bool launches_fail = false;
  bool out_of_memory = false;
  int parameters_recorded = 0;
  int modules = 0;               // that are loaded
  int resources = 0;             // streams, events and allocations that are alive
  uint64_t allocated_bytes = 0;  // by the last allocation
  std::vector<Launch> launches;
  std::function<float(const Launch&)> milliseconds;  // that a launch takes
  double clock = 0;
};

State& state();
// Of this thread's current context; -1 for none.
int current_device();
bool capture_mode_is_relaxed();
// One that is not the primary, as from cuCtxCreate.
CUcontext new_context(int device);
// As cudaDeviceReset: the primary context keeps its handle, and loses all that was in it.
void reset(int device);
// Destroys every graph that has been captured.
void destroy_graphs();

}  // namespace mock_driver

// What planning knows about a GPU model. It is plain data, so any machine can plan for any GPU.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace fusewright {

struct Device {
  std::string name;
  int architecture = 0;  // 90 for sm_90; 0 for the CPU (search/cpu_schedule.h)
  int multiprocessors = 0;
  int threads_per_multiprocessor = 0;
  int blocks_per_multiprocessor = 0;
  int max_threads_per_block = 0;
  int max_cluster = 1;
  int max_registers_per_thread = 0;
  int64_t shared_bytes_per_multiprocessor = 0;
  int64_t l2_bytes = 0;
  double bytes_per_microsecond = 0;  // bandwidth of a large copy, reads plus writes
  double cycles_per_microsecond = 0;
  // Scales every fixed latency. It is low on "tiny", so that small test inputs get the tiles of large ones.
  double latency_scale = 1;
  // Likewise scales the amounts of temporary memory that a plan should avoid.
  double memory_scale = 1;
};

// A typical device of an architecture, such as "sm_90"; "h100" or "h200"; or "tiny", an imaginary device for
// tests, on which small inputs get cluster, split and streamed tiles. Throws on any other name.
Device device_for_target(std::string_view target);
// The same for the nearest known architecture at or below this one; the caller fills in what it measured.
Device device_for_architecture(int architecture);

}  // namespace fusewright

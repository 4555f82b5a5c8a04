// What planning knows of a GPU. Any machine can plan for any of these.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace fusewright {

struct Device {
  std::string name;
  int architecture = 0;  // 90 for sm_90
  int multiprocessors = 0;
  int threads_per_multiprocessor = 0;
  int blocks_per_multiprocessor = 0;
  int max_threads_per_block = 0;
  int max_cluster = 1;
  int max_registers_per_thread = 0;
  int64_t shared_bytes_per_multiprocessor = 0;
  int64_t l2_bytes = 0;
  double bytes_per_microsecond = 0;  // of a large copy, reads and writes together
  double cycles_per_microsecond = 0;
  // Scales every fixed delay. An imaginary device with short delays gives small inputs large tiles' forms.
  double latency_scale = 1;
};

// A typical device of an architecture, "sm_75" to "sm_120", or "tiny": an imaginary one on which small
// inputs reach the cluster, split and streaming tiles. An unknown name is an error that lists the known.
Device device_for_target(std::string_view target);
// The same for the nearest known architecture at or below this one; the caller fills in what it measured.
Device device_for_architecture(int architecture);

}  // namespace fusewright

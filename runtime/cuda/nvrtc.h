// Compiles CUDA C with NVRTC, behind caches in memory and on disk. Everything here is thread-safe, and leaves
// the locale, the signal handlers and the limit on the stack as they were.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace fusewright {

// A smaller spill stays in the L1 cache, and is not worth another compile.
inline constexpr int kHarmlessSpillBytes = 32;

struct Binary {
  std::string cubin;
  std::string ptx;
  int registers = 0;      // of one thread
  int spilled_bytes = 0;  // that one thread stores to local memory for want of registers
};

// Folders that may hold NVRTC, such as those of NVIDIA's wheels. They are tried after $FUSEWRIGHT_NVRTC,
// and before the loader's path and the toolkits.
void set_nvrtc_folders(std::vector<std::string> folders);

struct NvrtcInfo {
  std::string path;
  int major = 0;
  int minor = 0;

  int version() const { return 1000 * major + 10 * minor; }  // as the driver counts: 12040 for 12.4
};
// Opens NVRTC if need be. Without one, the error says what to install, and a later call looks again.
NvrtcInfo nvrtc_info();
// What to install so that a driver of this version, such as 12040, loads the kernels.
std::string advice_on_nvrtc_for_driver(int driver_version);

// Compiles for sm_<architecture>, unless this process or the disk cache has the result. Threads that ask
// for one source at once share one compile. A source that NVRTC rejects is an internal error with its log.
std::shared_ptr<const Binary> compile_cuda(const std::string& source, int architecture);
// Whether this process has that result, or is making it.
bool has_compiled_cuda(const std::string& source, int architecture);

// A result of compile_cuda as two strings of bytes, for another process that may have no NVRTC.
using PackedBinary = std::pair<std::string, std::string>;
// A mark, and the results that compile_cuda has given since such a mark.
uint64_t binary_mark();
std::vector<PackedBinary> binaries_used_since(uint64_t mark);
// From now on, compile_cuda gives this result for its source without opening NVRTC.
void provide_binary(PackedBinary binary);

inline constexpr size_t kUnusedBinariesKept = 256;
// Frees the oldest results beyond that many that nobody holds. It is called before a plan is made, since a
// plan compiles all its kernels before it holds any.
void forget_unused_binaries();

}  // namespace fusewright

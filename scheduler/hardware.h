// Hardware constants that planning takes to be the same on every GPU. Those that differ are in Device.
#pragma once

#include <cstdint>

namespace fusewright {

inline constexpr int kWarpSize = 32;
inline constexpr int kRegistersPerMultiprocessor = 65536;
inline constexpr int kRegisterGranularity = 8;   // a thread's registers are allocated in multiples of this
inline constexpr int kMaxParameterBytes = 4096;  // of a kernel, under every driver

inline constexpr int kFirstTensorCoreArchitecture = 80;  // with the instruction mma.m16n8k16

// Global memory.
inline constexpr int kCacheLineBytes = 128;
inline constexpr int kSectorBytes = 32;
inline constexpr int kDramBurstBytes = 64;
inline constexpr int kL1Bytes = 96 * 1024;  // the part that a kernel can count on

// Shared memory.
inline constexpr int kSharedBanks = 32;
inline constexpr int kSharedBankBytes = 4;
// The 48 KiB that a kernel may declare statically, less room for mbarriers and alignment.
inline constexpr int64_t kMaxSharedBytes = int64_t{46} * 1024;
inline constexpr int64_t kReservedSharedBytes = 1024;  // by the driver, for each block

inline constexpr int kFirstDependentLaunchArchitecture = 90;

}  // namespace fusewright

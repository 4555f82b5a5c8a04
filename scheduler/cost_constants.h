// The constants of the cost model. Times are in microseconds.
#pragma once

#include <cstdint>

namespace fusewright::cost {

// Facts of the hardware.
inline constexpr int kRegisterFile = 65536;
inline constexpr double kLineBytes = 128;
inline constexpr double kSectorBytes = 32;
inline constexpr double kL1Bytes = 96 * 1024;

// Registers, from what ptxas reports for sm_90.
inline constexpr double kBaseRegisters = 16;
inline constexpr double kWorkingRegisters = 8;  // one vector, unpacked
inline constexpr double kLoopRegisters = 6;
inline constexpr double kScalarLoadRegisters = 1.25;
inline constexpr double kRegisterMargin = 1.15;
inline constexpr double kLeastRegisterLimit = 40;

// Instructions, from the SASS.
inline constexpr double kPassInstructions = 12;
inline constexpr double kRoundInstructions = 10;
inline constexpr double kShuffleInstructions = 2.5;
inline constexpr double kEndsShare = 1;

// An access this many times smaller than the loop is served by the caches.
inline constexpr int64_t kMinorShare = 8;

// Fitted to sweeps of tiles on an H100.
inline constexpr double kLaunch = 1.0;
inline constexpr double kDramTrip = 0.7;
inline constexpr double kCacheTrip = 0.2;
inline constexpr double kPrefetchedShare = 0.7;
inline constexpr double kBlockStart = 0.2;
inline constexpr double kBlockDispatch = 0.0006;
inline constexpr double kBarrierPerWarp = 0.01;
inline constexpr double kClusterBarrier = 0.4;
inline constexpr double kClusterBarrierPerBlock = 0.03;
inline constexpr double kClusterPacking = 0.9;
inline constexpr double kShuffleDelay = 0.018;
inline constexpr double kCyclesPerInstruction = 2.5;
inline constexpr double kInstructionsPerCycle = 3.6;
inline constexpr double kBytesPerCycle = 48;
inline constexpr double kL2Speed = 1.9;
inline constexpr double kUsableL2 = 0.5;
inline constexpr double kRunOverhead = 10;
inline constexpr double kSplitSectorWaste = 0.3;
inline constexpr double kPartialWeight = 1;
inline constexpr double kDrainShare = 0.3;
inline constexpr double kPerInstructionOfCode = 0.0003;

}  // namespace fusewright::cost

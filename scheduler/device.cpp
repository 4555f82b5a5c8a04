#include "scheduler/device.h"

#include <array>
#include <vector>

#include "ir/support/error.h"

namespace fusewright {
namespace {

constexpr int64_t kKiB = 1 << 10;
constexpr int64_t kMiB = 1 << 20;
// The targets of NVRTC 12.2 to 13, from sm_75 on.
constexpr std::array kArchitectures = {75, 80, 86, 87, 88, 89, 90, 100, 101, 103, 110, 120, 121};
constexpr double kH200BytesPerMicrosecond = 4.24e6;  // measured; otherwise it is like an H100

// The H100's bandwidth is measured; the others' is nine tenths of the data sheet's.
const std::vector<Device>& known_devices() {
  static const std::vector<Device> kDevices = {
      {"sm_75", 75, 40, 1024, 16, 1024, 1, 255, 64 * kKiB, 4 * kMiB, 0.28e6, 1590},       // T4
      {"sm_80", 80, 108, 2048, 32, 1024, 1, 255, 164 * kKiB, 40 * kMiB, 1.8e6, 1410},     // A100
      {"sm_86", 86, 84, 1536, 16, 1024, 1, 255, 100 * kKiB, 6 * kMiB, 0.65e6, 1740},      // A40
      {"sm_89", 89, 142, 1536, 24, 1024, 1, 255, 100 * kKiB, 96 * kMiB, 0.78e6, 2520},    // L40S
      {"sm_90", 90, 132, 2048, 32, 1024, 16, 255, 228 * kKiB, 50 * kMiB, 3.0e6, 1750},    // H100
      {"sm_100", 100, 148, 2048, 32, 1024, 8, 255, 228 * kKiB, 126 * kMiB, 7.0e6, 1900},  // B200
      {"sm_120", 120, 170, 1536, 24, 1024, 8, 255, 100 * kKiB, 96 * kMiB, 1.6e6, 2400},   // RTX 5090
  };
  return kDevices;
}

}  // namespace

Device device_for_target(std::string_view target) {
  if (target == "tiny")
    return {"tiny", 90, 8, 128, 2, 64, 4, 80, 16 * kKiB, 4096, 4e3, 100, 0.02, 1.0 / 4096};
  if (target == "h100" || target == "h200") {
    Device device = device_for_architecture(90);
    if (target == "h200") device.bytes_per_microsecond = kH200BytesPerMicrosecond;
    return device;
  }
  for (const int architecture : kArchitectures) {
    if (target == text("sm_", architecture)) return device_for_architecture(architecture);
  }
  fail(ErrorKind::Value, "target: expected one of sm_", join(kArchitectures, ", sm_"),
       ", h100, h200 or tiny, got '", target, "'");
}

Device device_for_architecture(int architecture) {
  if (architecture < known_devices().front().architecture) {
    fail(ErrorKind::Environment, "expected a GPU of sm_75 or later, got sm_", architecture);
  }
  Device nearest;
  for (const Device& device : known_devices()) {
    if (device.architecture <= architecture) nearest = device;
  }
  nearest.architecture = architecture;
  nearest.name = text("sm_", architecture);
  return nearest;
}

}  // namespace fusewright

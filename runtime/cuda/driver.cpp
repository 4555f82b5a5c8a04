#include "runtime/cuda/driver.h"

#include "runtime/backend.h"
#include "runtime/support/fork_guard.h"

namespace fusewright {
namespace {

constexpr int kOldestDriver = 12000;
constexpr std::string_view kAdvice =
    "Running on a GPU needs NVIDIA's driver, release 525 or later (https://www.nvidia.com/drivers); "
    "in a container, pass the GPU in, as with `docker run --gpus all`.";

SharedLibrary open_library() {
  try {
    return SharedLibrary("libcuda.so.1");
  } catch (const Error& error) {
    fail(ErrorKind::Environment, "the CUDA driver was not found (", error.what(), "). ", kAdvice);
  }
}

int version_of(const SharedLibrary& library) {
  FUSEWRIGHT_IMPORT(get_version, cuDriverGetVersion);
  int version = 0;
  return get_version(&version) == CUDA_SUCCESS ? version : 0;
}

Driver start_driver() {
  const SharedLibrary library = open_library();
  const int version = version_of(library);
  if (version == 0) {
    fail(ErrorKind::Environment, library.path_of("cuDriverGetVersion"),
         " is a toolkit's stub, or a driver that does not work: take it off LD_LIBRARY_PATH. ", kAdvice);
  }
  if (version < kOldestDriver) {
    fail(ErrorKind::Environment, "the CUDA driver is for CUDA ", cuda_release(version),
         ", but 12.0 or later is needed. ", kAdvice);
  }
  Driver api{library, version};
  FUSEWRIGHT_IMPORT(initialize, cuInit);
  api.check(initialize(0), "start");
  return api;
}

std::string_view advice_on(CUresult result) {
  switch (result) {
    case CUDA_ERROR_NO_DEVICE:
      return ". Check `nvidia-smi` and CUDA_VISIBLE_DEVICES; in a container, pass the GPU in.";
    case CUDA_ERROR_NOT_INITIALIZED:
      return ". A process that was forked after its parent had used CUDA cannot use it: start it with "
             "multiprocessing's 'spawn' method.";
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
    case CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE:
      return ". libcuda does not match the kernel's module: reboot after updating the driver, or take a "
             "cuda-compat folder off LD_LIBRARY_PATH.";
    case CUDA_ERROR_ASSERT:
      return ". An earlier kernel has failed an assertion, as for an index out of range. Its message is on "
             "standard error, and the process cannot use CUDA again.";
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
      return ". An earlier kernel, from any library, may be the cause, and the process cannot use CUDA "
             "again. To find that kernel, run it with CUDA_LAUNCH_BLOCKING=1.";
    default: return "";
  }
}

}  // namespace

std::string cuda_release(int version) { return text(version / 1000, '.', version % 1000 / 10); }

void Driver::raise(CUresult result, std::string_view action, std::string_view subject) const {
  const char* name = nullptr;
  const char* meaning = nullptr;
  error_name(result, &name);
  error_string(result, &meaning);
  const std::string message = text(
      "the CUDA driver failed to ", action, subject, ": ", meaning != nullptr ? meaning : "unknown error",
      " (", name != nullptr ? name : text(static_cast<int>(result)), ')', advice_on(result));
  if (result == CUDA_ERROR_OUT_OF_MEMORY) throw OutOfDeviceMemory(message);
  fail(ErrorKind::Environment, message);
}

bool Driver::enter(CUcontext primary) const {
  CUcontext current = nullptr;
  check(current_context(&current), "find the thread's context");
  if (current == primary) return false;
  CUdevice own = 0;
  const bool has_own = current != nullptr && context_device(&own) == CUDA_SUCCESS;
  check(push_context(primary), "use the GPU's context");
  CUdevice wanted = 0;
  if (!has_own || context_device(&wanted) != CUDA_SUCCESS || wanted != own) return true;
  leave();
  return false;
}

void Driver::leave() const noexcept {
  CUcontext popped = nullptr;
  pop_context(&popped);
}

Owned<CUstream_st> Driver::new_stream() const {
  CUstream stream = nullptr;
  check(create_stream(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
  return {stream, destroy_stream};
}

Owned<CUevent_st> Driver::new_event(CUevent_flags flags) const {
  CUevent event = nullptr;
  check(create_event(&event, flags), "create an event");
  return {event, destroy_event};
}

const Driver& driver() {
  const ForkGuard guard;
  // A static whose initializer throws is tried again. It is never destroyed, since threads may outlive main.
  static const auto* const api = new Driver(start_driver());
  return *api;
}

CUcontext primary_context(const Driver& api, int ordinal) {
  CUdevice device = 0;
  api.check(api.device(&device, ordinal), "find the GPU");
  CUcontext context = nullptr;
  api.check(api.retain_primary_context(&context, device), "open the GPU's context");
  return context;
}

std::optional<int> installed_driver_version() {
  try {
    const int version = version_of(open_library());
    return version > 0 ? std::optional(version) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace fusewright

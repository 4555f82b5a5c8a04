// The handler runs on XLA's threads, or on the caller's. It takes the GIL only there, to look for Ctrl-C.
#include "python/extension/xla.h"

#include <xla/ffi/api/c_api.h>

#include <map>

#include "python/extension/module.h"
#include "runtime/support/arena.h"

namespace py = pybind11;

namespace fusewright::python {
namespace {

// XLA refuses a handler that is newer than itself. This one uses nothing that version 0.1 lacks.
constexpr int kMinorVersion = 1;

struct Entry {
  std::shared_ptr<const Fusion> fusion;  // whose inputs are the call's operands and results
  std::vector<uint64_t> settings;        // the bits of each number that sets a shape, and then the options
  std::unique_ptr<Executor> executor;
};

struct Registry {
  std::mutex mutex;
  std::map<int64_t, Entry> entries;
};

Registry& registry() {
  static auto* const all = new Registry;  // never destroyed: XLA's threads may outlast static objects
  return *all;
}

// Carries an error of XLA's own back to it.
struct XlaError : std::exception {
  explicit XlaError(XLA_FFI_Error* error) : error(error) {}
  XLA_FFI_Error* error;
};

void check(XLA_FFI_Error* error) {
  if (error != nullptr) throw XlaError(error);
}

// Supplies temporaries. XLA's allocator is ordered by the stream, so memory may go back once its last kernel
// is queued.
class XlaHost final : public Host {
 public:
  XlaHost(const XLA_FFI_CallFrame& frame, bool on_gpu, size_t input_count, std::pmr::memory_resource& memory)
      : frame_(frame), on_gpu_(on_gpu), blocks_(input_count, &memory) {}
  ~XlaHost() override {
    for (Block& block : blocks_) give_back(block);
  }

  Handle allocate(DType type, const Shape& sizes, const Shape& strides) override {
    int64_t elements = 1;
    for (size_t axis = 0; axis < sizes.size(); ++axis)
      elements += std::max<int64_t>(sizes[axis] - 1, 0) * strides[axis];
    XLA_FFI_DeviceMemory_Allocate_Args request{.struct_size = sizeof request,
                                               .ctx = frame_.ctx,
                                               .size = static_cast<size_t>(elements * size_of(type)),
                                               .alignment = kMaxAlignment};
    if (on_gpu_) {
      check(frame_.api->XLA_FFI_DeviceMemory_Allocate(&request));
    } else {
      request.data = operator new(request.size, std::align_val_t{kMaxAlignment});
    }
    blocks_.push_back({request.data, request.size});
    return {blocks_.size() - 1, request.data};
  }

  void release(const Handle& handle) override { give_back(blocks_.at(handle.id)); }

  Handle view(const Handle& /*base*/, const Shape& /*sizes*/, const Shape& /*strides*/,
              int64_t /*offset*/) override {
    fail(ErrorKind::Internal, "internal error: a fusion inside XLA has no outputs and no calls to view for");
  }

  std::vector<Handle> call(const Opaque& callee, std::span<const Handle> /*arguments*/) override {
    fail(ErrorKind::Type, callee.name, " is a call into PyTorch, which cannot take JAX arrays");
  }

  // No exception can pass through XLA, so its program fails, and Python raises the exception afterwards.
  void check_for_interrupt() override {
    if (PyGILState_GetThisThreadState() == nullptr) return;
    const py::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() == 0) return;
    const auto raise = [](void* error) {
      std::unique_ptr<py::error_already_set>(static_cast<py::error_already_set*>(error))->restore();
      return -1;
    };
    Py_AddPendingCall(raise, new py::error_already_set);
    // Not an Error, after which the CPU executor would still run all work that comes before the failure.
    throw std::runtime_error("the call was interrupted");
  }

 private:
  struct Block {
    void* data = nullptr;  // null for an input, and after its release
    size_t bytes = 0;
  };

  void give_back(Block& block) noexcept {
    void* const data = std::exchange(block.data, nullptr);
    if (data == nullptr) return;
    if (!on_gpu_) return operator delete(data, std::align_val_t{kMaxAlignment});
    XLA_FFI_DeviceMemory_Free_Args request{
        .struct_size = sizeof request, .ctx = frame_.ctx, .size = block.bytes, .data = data};
    XLA_FFI_Error_Destroy_Args failure{.struct_size = sizeof failure,
                                       .error = frame_.api->XLA_FFI_DeviceMemory_Free(&request)};
    if (failure.error != nullptr) frame_.api->XLA_FFI_Error_Destroy(&failure);
  }

  const XLA_FFI_CallFrame& frame_;
  bool on_gpu_;
  std::pmr::vector<Block> blocks_;  // by handle
};

Entry& entry_of(const XLA_FFI_CallFrame& frame) {
  ensure(frame.attrs.size == 1, "a call from XLA has other attributes than its key");
  const int64_t key = *static_cast<int64_t*>(static_cast<XLA_FFI_Scalar*>(frame.attrs.attrs[0])->value);
  const std::scoped_lock lock(registry().mutex);
  const auto found = registry().entries.find(key);
  if (found != registry().entries.end()) return found->second;
  fail(ErrorKind::Value, "this program was lowered in another process: lower the fused function in this one");
}

void run(const XLA_FFI_CallFrame& frame, bool on_gpu) {
  Entry& entry = entry_of(frame);
  const auto declarations = entry.executor->declarations();
  Arena arena;
  std::pmr::vector<Operand> operands(&arena);
  std::pmr::vector<Shape> strides(declarations.size(), &arena);
  uint64_t* number = entry.settings.data();
  int64_t arguments = 0;
  int64_t results = 0;
  for (const InputDeclaration& declared : declarations) {
    const size_t position = operands.size();
    if (declared.kind == InputDeclaration::Kind::Number) {
      operands.push_back({{position, number++}, declared.dtype});
      continue;
    }
    ensure(declared.written ? results < frame.rets.size : arguments < frame.args.size,
           "XLA gave too few buffers");
    const auto& buffer = *static_cast<XLA_FFI_Buffer*>(declared.written ? frame.rets.rets[results++]
                                                                        : frame.args.args[arguments++]);
    const std::span<const int64_t> sizes(buffer.dims, buffer.rank);
    strides[position] = row_major_strides({sizes.begin(), sizes.end()});
    operands.push_back({{position, buffer.data}, declared.dtype, sizes, strides[position]});
  }
  XLA_FFI_Stream_Get_Args stream{.struct_size = sizeof stream, .ctx = frame.ctx};
  XLA_FFI_DeviceOrdinal_Get_Args device{.struct_size = sizeof device, .ctx = frame.ctx, .device_ordinal = -1};
  if (on_gpu) {
    check(frame.api->XLA_FFI_Stream_Get(&stream));
    check(frame.api->XLA_FFI_DeviceOrdinal_Get(&device));
  }
  XlaHost host(frame, on_gpu, operands.size(), arena);
  entry.executor->execute(operands, ExecutionTarget::of_device(device.device_ordinal), host, stream.stream);
}

template <bool on_gpu>
XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame) {
  if (auto* const extension = frame->extension_start;
      extension != nullptr && extension->type == XLA_FFI_Extension_Metadata) {
    XLA_FFI_Metadata& metadata = *reinterpret_cast<XLA_FFI_Metadata_Extension*>(extension)->metadata;
    metadata.api_version = {.struct_size = sizeof metadata.api_version, .minor_version = kMinorVersion};
    metadata.traits = 0;  // not for command buffers: a first call compiles, and temporaries move
    return nullptr;
  }
  try {
    run(*frame, on_gpu);
    return nullptr;
  } catch (const XlaError& failure) {
    return failure.error;
  } catch (const std::exception& error) {
    XLA_FFI_Error_Create_Args request{
        .struct_size = sizeof request, .message = error.what(), .errc = XLA_FFI_Error_Code_UNKNOWN};
    return frame->api->XLA_FFI_Error_Create(&request);
  }
}

}  // namespace

int64_t register_with_xla(const Fusion& fusion, const ExecutorOptions& options,
                          std::span<const InputFacts> inputs) {
  auto on_buffers = std::make_shared<const Fusion>(fusion.on_buffers());
  std::vector<uint64_t> settings;
  for (size_t k = 0; k < inputs.size(); ++k) {
    if (inputs[k].value) settings.push_back(inputs[k].value->bits(fusion.inputs()[k].dtype));
  }
  settings.insert(settings.end(),
                  {options.autotune, options.deterministic, options.planning.order == Order::Fixed});
  size_t hash = on_buffers->hash();
  for (const uint64_t setting : settings) hash = mix_hash(hash, setting);
  const std::scoped_lock lock(registry().mutex);
  for (auto key = static_cast<int64_t>(hash / 4);; ++key) {
    Entry& entry = registry().entries[key];
    if (!entry.fusion) entry = {on_buffers, settings, std::make_unique<Executor>(on_buffers, options)};
    if (*entry.fusion == *on_buffers && entry.settings == settings) return key;
  }
}

void bind_xla(py::module_& module) {
  module.attr("XLA_HANDLERS") =
      py::dict(py::arg("cpu") = py::capsule(reinterpret_cast<void*>(&handle<false>)),
               py::arg("CUDA") = py::capsule(reinterpret_cast<void*>(&handle<true>)));
}

}  // namespace fusewright::python

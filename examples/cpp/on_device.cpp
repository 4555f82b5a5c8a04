// Runs a fusion on device memory, on a stream of its own, and checks it against a plain loop.
#include <cuda_runtime_api.h>

#include <cmath>
#include <iostream>
#include <stdexcept>

#include "rms_norm.h"

namespace {

constexpr int64_t kRows = 4096;
constexpr int64_t kColumns = 1000;

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

std::shared_ptr<void> device_memory(size_t bytes, cudaStream_t stream) {
  void* memory = nullptr;
  check(cudaMallocAsync(&memory, bytes, stream));
  return {memory, [stream](void* freed) { cudaFreeAsync(freed, stream); }};
}

fusewright::Array upload(const std::vector<float>& values, std::vector<int64_t> sizes, cudaStream_t stream) {
  const size_t bytes = values.size() * sizeof(float);
  const std::shared_ptr<void> memory = device_memory(bytes, stream);
  check(cudaMemcpyAsync(memory.get(), values.data(), bytes, cudaMemcpyHostToDevice, stream));
  return {.data = memory.get(), .sizes = std::move(sizes), .device = 0, .owner = memory};
}

std::vector<float> run_on_device(const std::vector<float>& x, const std::vector<float>& weight,
                                 cudaStream_t stream) {
  const std::vector<fusewright::Array> outputs = rms_norm().run(
      {upload(x, {kRows, kColumns}, stream), upload(weight, {kColumns}, stream), fusewright::number(1e-6)},
      {.stream = stream, .allocate = [stream](size_t bytes) { return device_memory(bytes, stream); }});
  std::vector<float> y(x.size());
  check(cudaMemcpyAsync(y.data(), outputs[0].data, y.size() * sizeof(float), cudaMemcpyDeviceToHost, stream));
  check(cudaStreamSynchronize(stream));
  return y;
}

std::vector<float> wave(size_t count) {
  std::vector<float> values(count);
  for (size_t k = 0; k < count; ++k) values[k] = std::sin(static_cast<float>(k));
  return values;
}

}  // namespace

int main() try {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreate(&stream));
  const std::vector<float> x = wave(kRows * kColumns);
  const std::vector<float> weight = wave(kColumns);
  const std::vector<float> y = run_on_device(x, weight, stream);
  check(cudaStreamDestroy(stream));

  bool is_right = true;
  for (size_t row = 0; row < x.size(); row += kColumns) {
    double squares = 0;
    for (size_t k = 0; k < kColumns; ++k) squares += x[row + k] * x[row + k];
    const double scale = 1 / std::sqrt(squares / kColumns + 1e-6);
    for (size_t k = 0; k < kColumns; ++k)
      is_right &= std::abs(y[row + k] - x[row + k] * scale * weight[k]) < 1e-5;
  }
  std::cout << (is_right ? "right" : "WRONG") << " on device memory\n";
  return is_right ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

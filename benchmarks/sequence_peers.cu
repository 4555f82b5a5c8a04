// The peers of sequences.py, which builds this file with nvcc and calls it through ctypes.
#include <cub/device/device_segmented_reduce.cuh>

namespace {

// The loop is unrolled and its pointers are restricted, so that loads run ahead of the recurrence.
__global__ void pool_by_channel(const float* __restrict__ gates, const float* __restrict__ inputs,
                                float* __restrict__ states, int steps, int channels) {
  const int channel = blockIdx.x * blockDim.x + threadIdx.x;
  if (channel >= channels) return;
  float state = 0;
#pragma unroll 4
  for (int step = 0; step < steps; ++step) {
    const size_t at = size_t(step) * channels + channel;
    const float forget = 1 / (1 + expf(-gates[at]));
    states[at] = state = forget * tanhf(inputs[at]) + (1 - forget) * state;
  }
}

}  // namespace

extern "C" int pool(const float* gates, const float* inputs, float* states, int steps, int channels,
                    cudaStream_t stream) {
  constexpr int kThreads = 128;
  pool_by_channel<<<(channels + kThreads - 1) / kThreads, kThreads, 0, stream>>>(gates, inputs, states, steps,
                                                                                 channels);
  return cudaGetLastError();
}

// CUB keeps nothing in `scratch`, but takes a null pointer as a question about its size.
extern "C" int reduce_rows(int takes_max, const float* values, const int* splits, float* results, int rows,
                           void* scratch, size_t bytes, cudaStream_t stream) {
  using Reduce = cub::DeviceSegmentedReduce;
  return takes_max ? Reduce::Max(scratch, bytes, values, results, rows, splits, splits + 1, stream)
                   : Reduce::Sum(scratch, bytes, values, results, rows, splits, splits + 1, stream);
}

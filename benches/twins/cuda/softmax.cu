// The twin of softmax.rs.
#include <cfloat>

#include "clock.cuh"

// The instruction that `math::exp` uses. `__expf` would add a few for results below 2^-126.
__device__ float fast_exp(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x * 1.44269504f));
  return result;
}

extern "C" __global__ void __launch_bounds__(1024)
    softmax(const float *__restrict__ scores, int width, int height, float *__restrict__ result, u64 *time) {
  const int lane = threadIdx.x % 32;
  u64 start = together();
  for (int r = threadIdx.x / 32; r < height; r += 32) {
    const float *row = scores + (size_t)r * width;
    float high = -FLT_MAX, sum = 0;
    for (int c = lane; c < width; c += 32) high = fmaxf(high, row[c]);
    for (int gap = 1; gap < 32; gap *= 2) high = fmaxf(high, __shfl_xor_sync(~0u, high, gap));
    for (int c = lane; c < width; c += 32) sum += fast_exp(row[c] - high);
    for (int gap = 1; gap < 32; gap *= 2) sum += __shfl_xor_sync(~0u, sum, gap);
    float scale = 1 / sum;
    for (int c = lane; c < width; c += 32) result[(size_t)r * width + c] = fast_exp(row[c] - high) * scale;
  }
  u64 end = together();
  if (threadIdx.x == 0) *time = end - start;
}

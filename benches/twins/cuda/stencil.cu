// The twin of stencil.rs.
#include "clock.cuh"

__device__ void sweep(const float *__restrict__ from, float *__restrict__ to, int width, int height) {
  for (int y = 1 + threadIdx.x / 32; y < height - 1; y += 32)
    for (int x = 1 + threadIdx.x % 32; x < width - 1; x += 32) {
      int at = y * width + x;
      to[at] = 0.25f * (from[at - width] + from[at + width] + from[at - 1] + from[at + 1]);
    }
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(1024) stencil(int width, int height, int rounds, float *plate, u64 *time) {
  extern __shared__ float even[];
  float *odd = even + width * height;
  for (int i = threadIdx.x; i < width * height; i += 1024) even[i] = odd[i] = plate[i];
  u64 start = together();
  for (int round = 0; round < rounds; round++) {
    sweep(even, odd, width, height);
    sweep(odd, even, width, height);
  }
  if (threadIdx.x == 0) *time = now() - start;
  for (int i = threadIdx.x; i < width * height; i += 1024) plate[i] = even[i];
}

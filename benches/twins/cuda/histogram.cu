// The twin of histogram.rs.
#include "clock.cuh"

extern "C" __global__ void __launch_bounds__(1024)
    histogram(const uint4 *__restrict__ text, int chunks, unsigned *result, u64 *time) {
  __shared__ unsigned counts[256];
  u64 start = together();
  if (threadIdx.x < 256) counts[threadIdx.x] = 0;
  __syncthreads();
  for (int i = threadIdx.x; i < chunks; i += 1024) {
    uint4 chunk = text[i];
    unsigned words[] = {chunk.x, chunk.y, chunk.z, chunk.w};
#pragma unroll
    for (int byte = 0; byte < 16; byte++) atomicAdd(&counts[words[byte / 4] >> byte % 4 * 8 & 255], 1);
  }
  __syncthreads();
  if (threadIdx.x < 256) result[threadIdx.x] = counts[threadIdx.x];
  u64 end = together();
  if (threadIdx.x == 0) *time = end - start;
}

// The device's clock, in nanoseconds.
#pragma once

using u64 = unsigned long long;

__device__ inline u64 now() {
  u64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time)::"memory");
  return time;
}

// The time once every thread of the block has come here.
__device__ inline u64 together() {
  __syncthreads();
  return now();
}

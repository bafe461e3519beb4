// What the baselines' kernels share. Every resident kernel gives up after a few seconds, so none can hold the GPU.
#pragma once
#include "timing.cuh"

constexpr long long GIVE_UP_CYCLES = 12'000'000'000;

// Spins while `waiting` holds. `born` is the clock at the kernel's start.
#define SPIN(waiting)                                                                                                  \
  while (waiting)                                                                                                      \
    if (clock64() - born > GIVE_UP_CYCLES) __trap()

// A word has the request's number above 4 bytes of payload, so one read is flag and data at once.
__host__ __device__ inline u64 tagged(u32 tag, u32 payload) { return u64(tag) << 32 | payload; }

__device__ inline int lane() { return threadIdx.x % 32; }

__device__ inline u64 load_sys(const u64 *at) {
  u64 value;
  asm volatile("ld.relaxed.sys.global.u64 %0,[%1];" : "=l"(value) : "l"(at) : "memory");
  return value;
}

__device__ inline ulonglong2 load_pair_sys(const void *at) {
  ulonglong2 pair;
  asm volatile("ld.relaxed.sys.global.v2.u64 {%0,%1},[%2];" : "=l"(pair.x), "=l"(pair.y) : "l"(at) : "memory");
  return pair;
}

__device__ inline void store_sys(u64 *at, u64 value) {
  asm volatile("st.relaxed.sys.global.u64 [%0],%1;" ::"l"(at), "l"(value) : "memory");
}

__device__ inline u64 acquire(const u64 *at) {
  u64 value;
  asm volatile("ld.acquire.gpu.global.u64 %0,[%1];" : "=l"(value) : "l"(at) : "memory");
  return value;
}

__device__ inline void release_add(u64 *at) {
  asm volatile("red.release.gpu.global.add.u64 [%0],1;" ::"l"(at) : "memory");
}

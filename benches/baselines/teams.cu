// Hand-written exchanges among resident blocks, with one block for each of dwell's workers.
#include "device.cuh"

constexpr int LANES = 256, STEPS = 2000, GATHERED = 768;
// Reads of one address take turns, so each word is written this often, and each block reads one copy.
constexpr int COPIES = 4;
// The most blocks that a reduction here takes.
constexpr int MOST_BLOCKS = 160;

// Two sets of words take turns, since no block can be more than a step ahead of another.
struct Exchanges {
  u64 arrivals[COPIES][32];
  u64 words[2][COPIES][1024];
  u32 is_wrong;
};

static __device__ void store_gpu(u64 *at, u64 value) {
  asm volatile("st.relaxed.gpu.global.u64 [%0],%1;" ::"l"(at), "l"(value) : "memory");
}

static __device__ ulonglong2 load_pair_gpu(const u64 *at) {
  ulonglong2 pair;
  asm volatile("ld.relaxed.gpu.global.v2.u64 {%0,%1},[%2];" : "=l"(pair.x), "=l"(pair.y) : "l"(at) : "memory");
  return pair;
}

// Polls LOADS pairs of words on each of the first `readers` lanes, all at once, until each has the tag. Keeps their
// floats.
template <int LOADS> static __device__ void collect(const u64 *from, float *to, int readers, u32 tag, long long born) {
  if (threadIdx.x < readers) {
    ulonglong2 pairs[LOADS];
    auto is_stale = [&] {
      u32 stale = 0;
      for (int k = 0; k < LOADS; k++) pairs[k] = load_pair_gpu(from + 2 * (threadIdx.x + k * readers));
      for (int k = 0; k < LOADS; k++) stale |= (pairs[k].x >> 32 ^ tag) | (pairs[k].y >> 32 ^ tag);
      return stale;
    };
    SPIN(is_stale());
    for (int k = 0; k < LOADS; k++) ((uint2 *)to)[threadIdx.x + k * readers] = {u32(pairs[k].x), u32(pairs[k].y)};
  }
  __syncthreads();
}

template <int COUNTERS> __global__ void counter_barrier(Exchanges *space) {
  long long born = clock64();
  for (u64 step = 1; step <= STEPS; step++) {
    __syncthreads();
    if (threadIdx.x < COUNTERS) release_add(space->arrivals[threadIdx.x]);
    if (threadIdx.x == 0) SPIN(acquire(space->arrivals[blockIdx.x % COUNTERS]) < step * gridDim.x);
    __syncthreads();
  }
}

// Each block's value depends on the sum before. The last also fills the pair of an odd number of blocks.
__global__ void tagged_reduce(Exchanges *space) {
  __shared__ __align__(16) float values[2][MOST_BLOCKS];
  long long born = clock64();
  for (int i = threadIdx.x; i < 2 * MOST_BLOCKS; i += LANES) values[i / MOST_BLOCKS][i % MOST_BLOCKS] = 0;
  __syncthreads();
  u32 right = 0;
  for (u32 step = 1; step <= STEPS; step++) {
    auto copies = space->words[step % 2];
    if (threadIdx.x < COPIES) {
      store_gpu(copies[threadIdx.x] + blockIdx.x, tagged(step, __float_as_uint(right)));
      if (blockIdx.x == gridDim.x - 1) store_gpu(copies[threadIdx.x] + gridDim.x, tagged(step, 0));
    }
    collect<1>(copies[blockIdx.x % COPIES], values[step % 2], (gridDim.x + 1) / 2, step, born);
    // Every warp adds up for itself, which saves a barrier.
    float sum = 0;
    for (int k = 0; k < MOST_BLOCKS / 32; k++) sum += values[step % 2][32 * k + lane()];
    for (int far = 1; far < 32; far *= 2) sum += __shfl_xor_sync(~0u, sum, far);
    right += sum == float(right) * gridDim.x;
  }
  if (right != STEPS) space->is_wrong = 1;
}

// Each float depends on one of the step before.
__global__ void tagged_gather(Exchanges *space) {
  __shared__ __align__(16) float values[2][GATHERED];
  long long born = clock64();
  for (int i = threadIdx.x; i < GATHERED; i += LANES) values[0][i] = 0;
  __syncthreads();
  int first = GATHERED * blockIdx.x / gridDim.x, count = GATHERED * (blockIdx.x + 1) / gridDim.x - first;
  for (u32 step = 1; step <= STEPS; step++) {
    auto copies = space->words[step % 2];
    for (int i = threadIdx.x; i < COPIES * count; i += LANES) {
      int place = first + i / COPIES;
      float value = values[(step - 1) % 2][GATHERED - 1 - place] + 1;
      store_gpu(copies[i % COPIES] + place, tagged(step, __float_as_uint(value)));
    }
    collect<2>(copies[blockIdx.x % COPIES], values[step % 2], GATHERED / 4, step, born);
  }
  if (values[STEPS % 2][GATHERED - 1] != STEPS) space->is_wrong = 1;
}

void report_teams(const Bus &bus) {
  int blocks = std::min(attribute(cudaDevAttrMultiProcessorCount), MOST_BLOCKS) - 1;
  Exchanges *space;
  CHECK(cudaMalloc(&space, sizeof *space));
  auto step_us = [&](void (*kernel)(Exchanges *)) {
    void *arguments[] = {&space};
    double us = median_us(bus.stream, [&] {
      CHECK(cudaMemsetAsync(space, 0, sizeof *space, bus.stream));
      CHECK(cudaLaunchCooperativeKernel((void *)kernel, blocks, LANES, arguments, 0, bus.stream));
    });
    u32 is_wrong;
    CHECK(cudaMemcpy(&is_wrong, &space->is_wrong, sizeof is_wrong, cudaMemcpyDeviceToHost));
    if (is_wrong) fail("an exchange", "a wrong value");
    return us / STEPS;
  };
  print_row("cpp_counter_barrier", "p50_us", std::min(step_us(counter_barrier<1>), step_us(counter_barrier<COPIES>)));
  print_row("cpp_tagged_reduce", "p50_us", step_us(tagged_reduce));
  print_row("cpp_tagged_gather", "p50_us", step_us(tagged_gather));
}

// Streams of independent requests. Each is two 32-bit halves, and its reply has one added to each.
#include <atomic>

#include "device.cuh"

constexpr int LANES = 1024;
constexpr u64 STREAMED = 1 << 24;

// Each request has a tagged slot of 16 bytes. Thread t serves slots t, t + LANES and so on.
constexpr u64 RING = 1 << 16;
static __global__ void ring_server(const ulonglong2 *requests, ulonglong2 *replies) {
  long long born = clock64();
  for (u64 i = threadIdx.x; i < STREAMED; i += LANES) {
    u64 lap = i / RING + 1;
    ulonglong2 pair;
    SPIN((pair = load_pair_sys(requests + i % RING), !__all_sync(~0u, pair.x >> 32 == lap && pair.y >> 32 == lap)));
    asm volatile("st.relaxed.sys.global.v2.u64 [%0],{%1,%2};" ::"l"(replies + i % RING), "l"(pair.x + 1),
                 "l"(pair.y + 1)
                 : "memory");
  }
}

static void stream_through_ring(volatile u64 *in, volatile u64 *out) {
  auto word = [](u64 i) { return tagged(i / RING + 1, i); };
  const u64 window = RING / 2, step = 1024;
  for (u64 at = 0; at < STREAMED + window; at += step) {
    if (at < STREAMED)
      for (u64 i = at; i < at + step; i++) in[i % RING * 2] = in[i % RING * 2 + 1] = word(i);
    if (at >= window)
      for (u64 i = at - window; i < at - window + step; i++)
        await([&] { return out[i % RING * 2] == word(i) + 1 && out[i % RING * 2 + 1] == word(i) + 1; });
  }
}

// Untagged requests lie side by side in batches of dwell's size, as many of which are in flight. Counters announce
// them.
constexpr u64 BATCH = (128 << 10) / sizeof(uint2), IN_FLIGHT = 3, BATCHES = STREAMED / BATCH;
static __global__ void __launch_bounds__(LANES)
    batch_server(const uint4 *requests, uint4 *replies, const u64 *sent, u64 *answered) {
  constexpr int EACH = BATCH / 2 / LANES;
  long long born = clock64();
  for (u64 batch = 0; batch < BATCHES; batch++) {
    if (threadIdx.x == 0) {
      SPIN(load_sys(sent) <= batch);
      asm volatile("fence.acq_rel.sys;" ::: "memory");
    }
    __syncthreads();
    u64 first = batch % IN_FLIGHT * BATCH / 2 + threadIdx.x;
    // All of a thread's loads are in flight together.
    uint4 pairs[EACH];
    for (int k = 0; k < EACH; k++) pairs[k] = __ldcg(requests + first + k * LANES);
    for (int k = 0; k < EACH; k++)
      replies[first + k * LANES] = {pairs[k].x + 1, pairs[k].y + 1, pairs[k].z + 1, pairs[k].w + 1};
    __syncthreads();
    if (threadIdx.x == 0) asm volatile("st.release.sys.global.u64 [%0],%1;" ::"l"(answered), "l"(batch + 1) : "memory");
  }
}

static void stream_in_batches(const Bus &bus, uint2 *in, const uint2 *out) {
  for (u64 batch = 0; batch < BATCHES + IN_FLIGHT; batch++) {
    u64 place = batch % IN_FLIGHT * BATCH;
    if (batch >= IN_FLIGHT) {
      await([&] { return __atomic_load_n(bus.reply, __ATOMIC_ACQUIRE) > batch - IN_FLIGHT; });
      u32 first = (batch - IN_FLIGHT) * BATCH + 1, wrong = 0;
      for (u32 i = 0; i < BATCH; i++) wrong |= (out[place + i].x ^ (first + i)) | (out[place + i].y ^ (first + i));
      if (wrong) fail("a batch", "a wrong reply");
    }
    if (batch < BATCHES) {
      for (u32 i = 0, first = batch * BATCH; i < BATCH; i++) in[place + i] = {first + i, first + i};
      __atomic_store_n(bus.request, batch + 1, __ATOMIC_RELEASE);
    }
  }
}

void report_streams(const Bus &bus) {
  constexpr size_t BYTES = RING * sizeof(ulonglong2);
  static_assert(IN_FLIGHT * BATCH * sizeof(uint2) <= BYTES);
  void *in, *out;
  CHECK(cudaHostAlloc(&in, BYTES, cudaHostAllocMapped));
  CHECK(cudaHostAlloc(&out, BYTES, cudaHostAllocMapped));
  // It gives the best of three, since the first run also loads the kernel.
  auto report = [&](const char *name, auto launch, auto stream) {
    double fastest = 1e9;
    for (int run = 0; run < 3; run++) {
      memset(in, 0, BYTES);
      memset(out, 0, BYTES);
      launch();
      auto start = Clock::now();
      stream();
      fastest = std::min(fastest, Microseconds(Clock::now() - start).count() * 1e3 / STREAMED);
      bus.finish();
    }
    print_row(name, "ns_per_request", fastest);
  };
  report(
      "cpp_ring", [&] { ring_server<<<1, LANES, 0, bus.stream>>>((ulonglong2 *)in, (ulonglong2 *)out); },
      [&] { stream_through_ring((u64 *)in, (u64 *)out); });
  report(
      "cpp_batches",
      [&] { batch_server<<<1, LANES, 0, bus.stream>>>((uint4 *)in, (uint4 *)out, bus.request, bus.reply); },
      [&] { stream_in_batches(bus, (uint2 *)in, (uint2 *)out); });
}

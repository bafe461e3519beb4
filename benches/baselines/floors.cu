// What hand-written CUDA gets from the same bus. Prints rows of bench.csv: case,metric,value.
// Every resident kernel gives up after a few seconds, so a failed case cannot hold the GPU.
#include "timing.cuh"

constexpr int WORDS = 8;  // Each carries 4 bytes of payload.

__global__ void empty() {}

// Each word has the request's number above its payload, so one read is flag and data at once.
__global__ void tagged_words(volatile u64 *request, volatile u64 *reply, int words) {
  long long born = clock64();
  for (u64 i = 1; i <= TOTAL; i++) {
    u64 word = i << 32;
    for (;;) {
      if (threadIdx.x < words)
        asm volatile("ld.relaxed.sys.global.u64 %0,[%1];" : "=l"(word) : "l"(request + threadIdx.x) : "memory");
      if (__all_sync(~0u, word >> 32 == i)) break;
      if (__any_sync(~0u, clock64() - born > GIVE_UP_CYCLES)) return;
    }
    word = i << 32 | uint32_t(word + 1);
    if (threadIdx.x < words)
      asm volatile("st.relaxed.sys.global.u64 [%0],%1;" ::"l"(reply + threadIdx.x), "l"(word) : "memory");
  }
}

// A stream of independent requests, each 8 bytes in a tagged 16-byte slot. Thread t serves slots t, t + threads, ...
constexpr u64 RING = 1 << 16, STREAMED = RING * 256;
__global__ void ring_server(const ulonglong2 *requests, ulonglong2 *replies) {
  long long born = clock64();
  for (u64 i = blockIdx.x * blockDim.x + threadIdx.x; i < STREAMED; i += gridDim.x * blockDim.x) {
    u64 a, b, lap = i / RING + 1;
    do {
      asm volatile("ld.relaxed.sys.global.v2.u64 {%0,%1},[%2];" : "=l"(a), "=l"(b) : "l"(requests + i % RING) : "memory");
      if (__any_sync(~0u, clock64() - born > GIVE_UP_CYCLES)) return;
    } while (!__all_sync(~0u, a >> 32 == lap && b >> 32 == lap));
    asm volatile("st.relaxed.sys.global.v2.u64 [%0],{%1,%2};" ::"l"(replies + i % RING), "l"(a + 1), "l"(b + 1) : "memory");
  }
}

void report_ring(cudaStream_t stream) {
  volatile u64 *in, *out;
  CHECK(cudaHostAlloc((void **)&in, RING * 16, cudaHostAllocMapped));
  CHECK(cudaHostAlloc((void **)&out, RING * 16, cudaHostAllocMapped));
  auto word = [](u64 i) { return (i / RING + 1) << 32 | i; };
  const u64 window = RING / 2, batch = 1024;
  double fastest = 1e9;
  // The first run also loads the kernel.
  for (int run = 0; run < 3; run++) {
    memset((void *)in, 0, RING * 16);
    memset((void *)out, 0, RING * 16);
    ring_server<<<1, 1024, 0, stream>>>((ulonglong2 *)in, (ulonglong2 *)out);
    auto start = Clock::now();
    for (u64 at = 0; at < STREAMED + window; at += batch) {
      if (at < STREAMED)
        for (u64 i = at; i < at + batch; i++) in[i % RING * 2] = in[i % RING * 2 + 1] = word(i);
      if (at >= window)
        for (u64 i = at - window; i < at - window + batch; i++)
          await(i, [&] { return out[i % RING * 2] == word(i) + 1 && out[i % RING * 2 + 1] == word(i) + 1; });
    }
    fastest = std::min(fastest, Microseconds(Clock::now() - start).count() * 1e3 / STREAMED);
    CHECK(cudaStreamSynchronize(stream));
  }
  printf("cpp_ring,ns_per_request,%.3f\n", fastest);
}

int main() {
  volatile u64 *request, *reply;
  cudaStream_t stream;
  CHECK(cudaHostAlloc((void **)&request, 4096, cudaHostAllocMapped));
  CHECK(cudaHostAlloc((void **)&reply, 4096, cudaHostAllocMapped));
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));

  report("cpp_launch_sync", 0, [&](u64) {
    empty<<<1, 32, 0, stream>>>();
    cudaStreamSynchronize(stream);
  });
  CHECK(cudaGetLastError());

  for (double gap_us : {0, 20}) {
    memset((void *)request, 0, 4096);
    memset((void *)reply, 0, 4096);
    tagged_words<<<1, 32, 0, stream>>>(request, reply, WORDS);
    report(gap_us > 0 ? "cpp_tagged_words_spaced" : "cpp_tagged_words", gap_us, [&](u64 i) {
      for (int w = 0; w < WORDS; w++) request[w] = i << 32 | w;
      for (int w = 0; w < WORDS; w++) await(i, [&] { return reply[w] == (i << 32 | (w + 1)); });
    });
    CHECK(cudaStreamSynchronize(stream));
  }
  report_ring(stream);
  report_children(request, reply, stream);
}

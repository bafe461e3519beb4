// Hand-written ways to fan work out over the GPU and wait for it.
#include <cooperative_groups.h>

#include "device.cuh"

constexpr int BLOCKS = 131, LANES = 256;
// The turns of a loop.
constexpr int TURNS = 2000;

// Block 0 is the supervisor.
__global__ void resident_workers(const u64 *request, u64 *reply, float *data, u64 *done) {
  long long born = clock64();
  u64 *go = done + 64, workers = gridDim.x - 1;
  for (u64 i = 1; i <= TOTAL; i++) {
    if (blockIdx.x == 0) {
      if (threadIdx.x) return;
      SPIN(load_sys(request) != i);
      release_add(go);
      SPIN(acquire(done) != i * workers);
      store_sys(reply, i);
      continue;
    }
    if (threadIdx.x == 0)
      while (acquire(go) != i && clock64() - born < GIVE_UP_CYCLES) {
      }
    __syncthreads();
    data[(blockIdx.x - 1) * LANES + threadIdx.x]++;
    __syncthreads();
    if (threadIdx.x == 0) release_add(done);
  }
}

__global__ void child(float *data, u64 *done) {
  data[blockIdx.x * LANES + threadIdx.x]++;
  __syncthreads();
  if (threadIdx.x == 0) release_add(done);
}

// Launches a grid for each request, and counts its blocks as they finish.
__global__ void launching_parent(const u64 *request, u64 *reply, float *data, u64 *done) {
  long long born = clock64();
  for (u64 i = 1; i <= TOTAL; i++) {
    SPIN(load_sys(request) != i);
    child<<<BLOCKS, LANES, 0, cudaStreamFireAndForget>>>(data, done);
    if (cudaGetLastError()) return;
    SPIN(acquire(done) != i * BLOCKS);
    store_sys(reply, i);
  }
}

__global__ void loop_step(float *data, int *left, cudaGraphConditionalHandle again) {
  data[blockIdx.x * LANES + threadIdx.x]++;
  if (blockIdx.x + threadIdx.x == 0) cudaGraphSetConditional(again, --*left > 0);
}

// The whole loop is one cooperative kernel, which goes on until the first value reaches `goal`. That value is written
// to one of two places in turn, so that one barrier a turn is enough.
__global__ void cooperative_loop(float *data, float *first, float goal) {
  for (int turn = 0;; turn++) {
    float value = ++data[blockIdx.x * LANES + threadIdx.x];
    if (blockIdx.x + threadIdx.x == 0) first[turn % 2] = value;
    cooperative_groups::this_grid().sync();
    if (__ldcg(first + turn % 2) >= goal) return;
  }
}

__global__ void copy16(const uint4 *from, uint4 *to, size_t count) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) to[i] = from[i];
}

static void report_loop(float *data, int *left, cudaStream_t stream) {
  cudaGraph_t graph;
  cudaGraphConditionalHandle again;
  CHECK(cudaGraphCreate(&graph, 0));
  CHECK(cudaGraphConditionalHandleCreate(&again, graph, 1, cudaGraphCondAssignDefault));
  cudaGraphNodeParams loop = {cudaGraphNodeTypeConditional};
  loop.conditional.handle = again;
  loop.conditional.type = cudaGraphCondTypeWhile;
  loop.conditional.size = 1;
  cudaGraphNode_t node;
#if CUDART_VERSION >= 13000
  CHECK(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &loop));
#else
  CHECK(cudaGraphAddNode(&node, graph, nullptr, 0, &loop));
#endif
  CHECK(cudaStreamBeginCaptureToGraph(stream, loop.conditional.phGraph_out[0], nullptr, nullptr, 0,
                                      cudaStreamCaptureModeGlobal));
  loop_step<<<BLOCKS, LANES, 0, stream>>>(data, left, again);
  CHECK(cudaStreamEndCapture(stream, nullptr));
  cudaGraphExec_t executable;
  CHECK(cudaGraphInstantiate(&executable, graph, 0));
  int turns = TURNS;
  double us = median_us(stream, [&] {
    CHECK(cudaMemcpyAsync(left, &turns, sizeof turns, cudaMemcpyHostToDevice, stream));
    CHECK(cudaGraphLaunch(executable, stream));
  });
  print_row("cpp_conditional_graph", "p50_us", us / TURNS);
}

// It has a block for each of dwell's workers.
static void report_cooperative_loop(float *data, float *first, int blocks, cudaStream_t stream) {
  CHECK(cudaMemsetAsync(data, 0, blocks * LANES * sizeof *data, stream));
  float goal = 0, last;
  void *arguments[] = {&data, &first, &goal};
  double us = median_us(stream, [&] {
    goal += TURNS;
    CHECK(cudaLaunchCooperativeKernel((void *)cooperative_loop, blocks, LANES, arguments, 0, stream));
  });
  CHECK(cudaMemcpy(&last, data + blocks * LANES - 1, sizeof last, cudaMemcpyDeviceToHost));
  if (last != goal) fail("the cooperative loop", "a wrong count");
  print_row("cpp_grid_sync", "p50_us", us / TURNS);
}

void report_children(const Bus &bus) {
  u64 *request = bus.request, *reply = bus.reply;
  cudaStream_t stream = bus.stream;
  float *data;
  u64 *done;
  CHECK(cudaMalloc(&data, 1 << 20));
  CHECK(cudaMalloc(&done, 4096));
  auto serve = [&](const char *name, auto launch) {
    CHECK(cudaMemset(data, 0, 1 << 20));
    CHECK(cudaMemset(done, 0, 4096));
    CHECK(cudaDeviceSynchronize());
    launch();
    auto times = sample(0, [&](u64 i) {
      *(volatile u64 *)request = i;
      await([&] { return *(volatile u64 *)reply == i; });
    });
    print_percentiles(name, times);
    bus.finish();
  };
  int multiprocessors = attribute(cudaDevAttrMultiProcessorCount);
  serve("cpp_resident_workers",
        [&] { resident_workers<<<multiprocessors, LANES, 0, stream>>>(request, reply, data, done); });
  serve("cpp_child_grid", [&] { launching_parent<<<1, 1, 0, stream>>>(request, reply, data, done); });

  uint4 *host, *device;
  size_t bytes = 256 << 20;
  CHECK(cudaHostAlloc(&host, bytes, cudaHostAllocMapped));
  CHECK(cudaMalloc(&device, bytes));
  memset(host, 7, bytes);
  double us = median_us(stream, [&] { copy16<<<multiprocessors, 512, 0, stream>>>(host, device, bytes / 16); });
  print_row("cpp_kernel_reads_host", "ns_per_kib", us * 1e3 / (bytes >> 10));
  report_loop(data, (int *)done, stream);
  report_cooperative_loop(data, (float *)done, multiprocessors - 1, stream);
}

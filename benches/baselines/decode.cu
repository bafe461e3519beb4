// Times the forms of decode.cuh's kernel. Prints rows of bench.csv: case,metric,value.
//
// Weights are random. The logits are checked against a plain version in f32, and every form must give the same tokens.
#include <cmath>

#include "decode.cuh"

using Floats = std::vector<float>;

__global__ void randomise(half *to, size_t n, size_t seed, float deviation) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    u64 h = (seed + i) * 0x9e3779b97f4a7c15;
    for (int k = 0; k < 2; k++) h = (h ^ h >> 31) * 0xbf58476d1ce4e5b9;
    to[i] = ((h >> 40) / 8388608.f - 1) * sqrtf(3) * deviation;
  }
}
__global__ void read_all(const uint4 *from, size_t n, int *sink) {
  u32 seen = 0;
  for (int pass = 0; pass < TOKENS; pass++)
#pragma unroll 4
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
      uint4 v = __ldcg(from + i);
      seen += v.x ^ v.y ^ v.z ^ v.w;
    }
  if (seen == 1) *sink = 1;
}
__global__ void reference_row(const half *matrix, const float *x, int width, float *y) {
  float sum[1] = {};
  for (int k = threadIdx.x; k < width; k += 32) sum[0] += float(matrix[size_t(blockIdx.x) * width + k]) * x[k];
  y[blockIdx.x] = totals(sum);
}

template <class T> std::vector<T> download(const T *from, size_t n) {
  std::vector<T> v(n);
  CHECK(cudaMemcpy(v.data(), from, n * sizeof(T), cudaMemcpyDeviceToHost));
  return v;
}

// The logits after one token.
Floats reference(const half *weights, int token) {
  float *in, *out;
  CHECK(cudaMalloc(&in, 16 * Model::H));
  CHECK(cudaMalloc(&out, 4 * Model::VOCABULARY));
  auto floats = [&](size_t at, size_t n) {
    auto h = download(weights + at, n);
    return Floats(h.begin(), h.end());
  };
  auto times = [&](Step s, int layer, const Floats &x) {
    int rows = Model::size(s) / x.size();
    CHECK(cudaMemcpy(in, x.data(), 4 * x.size(), cudaMemcpyHostToDevice));
    reference_row<<<rows, 32>>>(weights + Model::offset(s, layer), in, x.size(), out);
    return download(out, rows);
  };
  auto normed = [](Floats x) {
    float squares = 0;
    for (float v : x) squares += v * v;
    for (float &v : x) v /= sqrtf(squares / Model::H + 1e-5f);
    return x;
  };
  Floats x = floats(Model::offset(LOGITS, 0) + size_t(token) * Model::H, Model::H);
  auto add = [&](const Floats &y) {
    for (int i = 0; i < Model::H; i++) x[i] += y[i];
  };
  for (int layer = 0; layer < Model::LAYERS; layer++) {
    Floats qkv = times(QKV, layer, normed(x)), cache = floats(Model::offset(ATTEND, layer), Model::size(ATTEND)),
           mix(Model::H), hidden(4 * Model::H);
    for (int head = 0; head < Model::HEADS; head++) {
      int group = head / (Model::HEADS / Model::KV_HEADS);
      float mass = 0;
      for (int p = 0; p <= CONTEXT; p++) {
        auto entry = [&](int value) {
          return p < CONTEXT ? &cache[((group * 2 + value) * CONTEXT + p) * HEAD]
                             : &qkv[(Model::HEADS + value * Model::KV_HEADS + group) * HEAD];
        };
        float score = 0;
        for (int d = 0; d < HEAD; d++) score += qkv[head * HEAD + d] * entry(0)[d] / 8;
        for (int d = 0; d < HEAD; d++) mix[head * HEAD + d] += expf(score) * entry(1)[d];
        mass += expf(score);
      }
      for (int d = 0; d < HEAD; d++) mix[head * HEAD + d] /= mass;
    }
    add(times(PROJECT, layer, mix));
    Floats up = times(UP, layer, normed(x));
    for (int i = 0; i < 4 * Model::H; i++) hidden[i] = activate(up[2 * i], up[2 * i + 1]);
    add(times(DOWN, layer, hidden));
  }
  return times(LOGITS, 0, normed(x));
}

struct Bench {
  half *weights;
  Space *space;
  cudaStream_t stream;
  // What the first form gave, and the plain version's logits for its token.
  std::vector<int> tokens;
  Floats expected;

  template <class Launch> double us_per_token(Launch launch) {
    return median_us(stream,
                     [&] {
                       CHECK(cudaMemsetAsync(space, 0, sizeof *space, stream));
                       launch();
                       CHECK(cudaGetLastError());
                     }) /
           TOKENS;
  }

  void check() {
    auto got = download(space->tokens, TOKENS);
    Floats logits = download(space->logits, Model::VOCABULARY);
    if (tokens.empty()) tokens = got, expected = reference(weights, got[CHECKED]);
    double error = 0, norm = 0;
    for (int i = 0; i < Model::VOCABULARY; i++) error += pow(logits[i] - expected[i], 2), norm += pow(expected[i], 2);
    if (!(sqrt(error / norm) < 0.02) || got != tokens) fail("decode", "a wrong answer");
  }

  template <Sync SYNC, Fetch FETCH> double resident(int copies, int window) {
    Args args = {weights, space, copies, window};
    void *list[] = {&args};
    auto kernel = persistent<SYNC, FETCH>;
    int bytes = FETCH == RING ? SLOTS * SLOT_BYTES : 0, threads = THREADS + 32 * (FETCH == RING);
    CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
    double time =
        us_per_token([&] { CHECK(cudaLaunchCooperativeKernel((void *)kernel, BLOCKS, threads, list, bytes, stream)); });
    return check(), time;
  }

  // The best time of any window and number of copies.
  template <Sync SYNC> double with_ring() {
    double best = INFINITY;
    for (int window : {4, 6, 8, 12})
      for (int copies : {1, 4}) best = std::min(best, resident<SYNC, RING>(copies, window));
    return best;
  }

  // A kernel for each step, each of which starts early and loads its first weights while the last ends.
  double graph() {
    cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config = {BLOCKS, THREADS, 0, stream, &early, 1};
    cudaGraph_t graph;
    cudaGraphExec_t instance;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for_steps([&](auto step, int position, int layer) {
      CHECK(cudaLaunchKernelEx(&config, one_step<decltype(step)::STEP>, Args{weights, space, 1, 0}, position, layer));
    });
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&instance, graph, 0));
    double time = us_per_token([&] { CHECK(cudaGraphLaunch(instance, stream)); });
    return check(), time;
  }
};

int main() {
  if (attribute(cudaDevAttrComputeCapabilityMajor) != 9 || attribute(cudaDevAttrMultiProcessorCount) != BLOCKS) {
    fprintf(stderr, "skipped cpp_decode: it needs a GPU of sm_90 with %d multiprocessors\n", BLOCKS);
    return 0;
  }
  Bench bench;
  size_t bytes = sizeof(half) * (Model::offset(LOGITS, 0) + Model::size(LOGITS));
  CHECK(cudaMalloc(&bench.weights, bytes));
  CHECK(cudaMalloc(&bench.space, sizeof(Space)));
  CHECK(cudaStreamCreate(&bench.stream));
  for (int layer = 0; layer < Model::LAYERS; layer++)
    for (int step = 0; step < LOGITS + !layer; step++) {
      size_t at = Model::offset(step, layer);
      randomise<<<1024, 256>>>(bench.weights + at, Model::size(step), at,
                               step == ATTEND ? 1 : 1 / sqrtf(Model::inputs(step)));
    }

  auto report = [](const char *name, double time) { print_row(name, "us_per_token", time); };
  report("cpp_decode_1b_reads", bench.us_per_token([&] {
    read_all<<<2 * BLOCKS, 1024, 0, bench.stream>>>((uint4 *)bench.weights, bytes / sizeof(uint4), bench.space->tokens);
  }));
  report("cpp_decode_1b_grid_sync", bench.resident<GRID_SYNC, PLAIN>(1, 0));
  report("cpp_decode_1b_ring", bench.with_ring<COUNTER>());
  report("cpp_decode_1b", bench.with_ring<TAGS>());
  report("cpp_decode_1b_graph", bench.graph());
}

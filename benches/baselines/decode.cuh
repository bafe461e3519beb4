// One token of a language model of Llama-3.2-1B's shape, by hand for a GPU of sm_90 with 132 multiprocessors.
//
// It does less than a real model: weights and activations are f16, the norms' gains are folded into the weights,
// positions are not rotated, and the context stays at 256. A kernel that waits for seconds traps.
#pragma once
#include <cooperative_groups.h>
#include <cuda_fp16.h>

#include "timing.cuh"

using u16 = unsigned short;
#define BOTH __host__ __device__
#define UNROLL _Pragma("unroll")

constexpr int BLOCKS = 132, WARPS = 16, THREADS = WARPS * 32, TOKENS = 64, CHECKED = TOKENS - 2, CONTEXT = 256,
              HEAD = 64;
constexpr int SLOTS = 24, SLOT_UNITS = 4, SLOT_BYTES = 8192, MOST_COPIES = THREADS / 64;
constexpr long long GIVE_UP_CYCLES = 4'000'000'000;
#define SPIN(waiting)                                                                                                  \
  while (waiting)                                                                                                      \
    if (clock64() - born > GIVE_UP_CYCLES) __trap()

enum Step { QKV, ATTEND, PROJECT, UP, DOWN, LOGITS };
// How a step waits for the one before.
enum Sync { GRID_SYNC, COUNTER, TAGS, LAUNCHES };
// When it loads its weights: after that wait, just before it, or far ahead into a ring on chip.
enum Fetch { PLAIN, INTO_REGISTERS, RING };

// A layer's matrices and its cache lie in the order of its steps. A unit is the part of a row that one warp takes.
struct Model {
  static constexpr int LAYERS = 16, H = 2048, HEADS = 32, KV_HEADS = 8, VOCABULARY = 128256, UNIT = 1024;
  BOTH static constexpr int inputs(int s) { return s == DOWN ? 4 * H : H; }
  BOTH static constexpr int outputs(int s) {
    return s == QKV ? H + 2 * KV_HEADS * HEAD : s == UP ? 4 * H : s == LOGITS ? VOCABULARY : H;
  }
  BOTH static constexpr int width(int s) { return inputs(s) * (s == UP ? 2 : 1); }
  BOTH static constexpr size_t size(int s) {
    return s == ATTEND ? KV_HEADS * 2 * CONTEXT * HEAD : size_t(outputs(s)) * width(s);
  }
  BOTH static constexpr size_t before(int s) {
    size_t n = 0;
    for (int k = 0; k < s; k++) n += size(k);
    return n;
  }
  BOTH static constexpr size_t offset(int s, int layer) {
    return s == LOGITS ? LAYERS * before(LOGITS) : layer * before(LOGITS) + before(s);
  }
};

struct Space {
  u16 vectors[MOST_COPIES][LOGITS][8192]; // Each step's output: f16, with the layer's parity in the last bit.
  uint4 appended[16][32][16];             // The new position's keys and values.
  alignas(256) u64 best[BLOCKS];
  alignas(256) u64 arrivals;
  alignas(256) float residual[2048], logits[Model::VOCABULARY];
  int tokens[TOKENS];
};
// Each vector is written in so many `copies`, and `window` bounds the ring's copies in flight.
struct Args {
  const half *weights;
  Space *space;
  int copies, window;
};

__device__ u32 local(const void *p) { return __cvta_generic_to_shared(p); }
__device__ u64 load(const u64 *p) {
  u64 v;
  asm volatile("ld.relaxed.gpu.global.u64 %0,[%1];" : "=l"(v) : "l"(p) : "memory");
  return v;
}
__device__ u64 acquire(const u64 *p) {
  u64 v;
  asm volatile("ld.acquire.gpu.global.u64 %0,[%1];" : "=l"(v) : "l"(p) : "memory");
  return v;
}
__device__ uint4 load(const uint4 *p) {
  uint4 v;
  asm volatile("ld.relaxed.gpu.global.v4.u32 {%0,%1,%2,%3},[%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(p)
               : "memory");
  return v;
}
__device__ uint4 load_weights(const uint4 *p, u64 policy) {
  uint4 v;
  asm volatile("ld.global.L1::no_allocate.L2::cache_hint.v4.u32 {%0,%1,%2,%3},[%4],%5;"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(p), "l"(policy)
               : "memory");
  return v;
}
__device__ bool passed(u64 *bar, u32 parity) {
  u32 done;
  asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p,[%1],%2; selp.u32 %0,1,0,p;}"
               : "=r"(done)
               : "r"(local(bar)), "r"(parity)
               : "memory");
  return done;
}
__device__ void meet() { asm volatile("bar.sync 1,%0;" ::"n"(THREADS) : "memory"); }
__device__ half2 pair(u32 v) { return *(half2 *)&v; }
__device__ float dot(uint4 a, uint4 b) {
  float2 f = __half22float2(
      __hfma2(pair(a.w), pair(b.w),
              __hfma2(pair(a.z), pair(b.z), __hfma2(pair(a.y), pair(b.y), __hmul2_rn(pair(a.x), pair(b.x))))));
  return f.x + f.y;
}
// Sums N values over the warp in few shuffles. Lane l ends with the total of v[l / (32 / N)].
template <int N> __device__ float totals(float (&v)[N]) {
  UNROLL for (int far = 16; far; far /= 2) {
    const int n = N * far / 32;
    const bool upper = threadIdx.x & far;
    if (!n) v[0] += __shfl_xor_sync(~0u, v[0], far);
    UNROLL for (int k = 0; k < n; k++) v[k] =
        (upper ? v[k + n] : v[k]) + __shfl_xor_sync(~0u, upper ? v[k] : v[k + n], far);
  }
  return v[0];
}
__device__ u64 warp_max(u64 v) {
  UNROLL for (int far = 16; far; far /= 2) v = max(v, __shfl_xor_sync(~0u, v, far));
  return v;
}
BOTH float activate(float gate, float up) { return up * gate / (1 + expf(-gate)); }

struct Shared {
  uint4 x[1024], mixed[WARPS][8];
  float partial[2048];
  float2 softmax[WARPS];
  u64 keys[WARPS], full[SLOTS], empty[SLOTS];
};
__shared__ Shared on_chip;
extern __shared__ __align__(128) uint4 ring[];

template <Sync SYNC, Fetch FETCH> struct Block {
  // The units that a warp holds at once.
  static constexpr int BATCH = FETCH == PLAIN ? 4 : 2;
  const Args args;
  const int t = threadIdx.x, warp = t / 32, lane = t % 32;
  long long born;
  u64 policy;
  u32 barriers = 0, chunk = 0;
  float residual = 0;

  __device__ Block(Args args) : args(args) {
    born = clock64();
    // Weights are the first to leave L2.
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  }

  // This block's outputs in a step, and the weights behind them. In attention a block has a whole head, or nothing.
  struct Share {
    int first, count, units, unit_quads;
    const uint4 *from;
  };
  template <Step S> __device__ Share share(int layer) const {
    const half *matrix = args.weights + Model::offset(S, layer);
    if (S == ATTEND)
      return {int(blockIdx.x) * HEAD, HEAD, blockIdx.x < Model::HEADS ? 2 * WARPS : 0, CONTEXT / WARPS * HEAD / 8,
              (uint4 *)(matrix + blockIdx.x / (Model::HEADS / Model::KV_HEADS) * 2 * CONTEXT * HEAD)};
    int first = Model::outputs(S) * blockIdx.x / BLOCKS, count = Model::outputs(S) * (blockIdx.x + 1) / BLOCKS - first;
    return {first, count, count * (Model::width(S) / Model::UNIT), Model::UNIT / 8,
            (uint4 *)(matrix + size_t(first) * Model::width(S))};
  }

  // One thread copies every step's share into the ring in order, as far ahead as there is room.
  __device__ void feed(Share s) {
    for (int u = 0; u < s.units; u += SLOT_UNITS, chunk++) {
      u32 slot = chunk % SLOTS, bytes = min(SLOT_UNITS, s.units - u) * s.unit_quads * 16, earlier = chunk - args.window;
      if (chunk >= SLOTS) SPIN(!passed(on_chip.empty + slot, (chunk / SLOTS - 1) & 1));
      if (chunk >= args.window) SPIN(!passed(on_chip.full + earlier % SLOTS, earlier / SLOTS & 1));
      asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _,[%0],%1;" ::"r"(local(on_chip.full + slot)), "r"(bytes)
                   : "memory");
      asm volatile(
          "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0],[%1],%2,[%3],%4;" ::
              "r"(local(ring) + slot * SLOT_BYTES),
          "l"(s.from + u * s.unit_quads), "r"(bytes), "r"(local(on_chip.full + slot)), "l"(policy)
          : "memory");
    }
  }

  template <int N, int LOADS> __device__ void fetch(uint4 (&w)[N][LOADS], Share s, int base) {
    UNROLL for (int b = 0; b < N; b++) {
      int u = base + b * WARPS + warp;
      if (FETCH != RING) {
        if (u < s.units)
          UNROLL for (int k = 0; k < LOADS; k++) w[b][k] =
              load_weights(s.from + u * s.unit_quads + k * 32 + lane, policy);
      } else if (u / SLOT_UNITS * SLOT_UNITS < s.units) {
        u32 c = chunk + u / SLOT_UNITS, slot = c % SLOTS;
        SPIN(!passed(on_chip.full + slot, c / SLOTS & 1));
        UNROLL for (int k = 0; k < LOADS; k++) w[b][k] =
            ring[slot * (SLOT_BYTES / 16) + u % SLOT_UNITS * s.unit_quads + k * 32 + lane];
        __syncwarp();
        if (lane == 0)
          asm volatile("mbarrier.arrive.shared::cta.b64 _,[%0];" ::"r"(local(on_chip.empty + slot)) : "memory");
      }
    }
  }

  // Starts on the weights, which do not depend on the last step, and then waits for that step.
  template <int N, int LOADS> __device__ void begin(uint4 (&w)[N][LOADS], Share s) {
    if (FETCH != PLAIN) fetch(w, s, 0);
    if (SYNC == COUNTER) {
      if (t == 0) SPIN(acquire(&args.space->arrivals) < barriers * BLOCKS);
      meet();
    }
    if (SYNC == LAUNCHES) asm volatile("griddepcontrol.wait;" ::: "memory");
    if (FETCH == PLAIN) fetch(w, s, 0);
  }
  __device__ void end(Share s) {
    chunk += (s.units + SLOT_UNITS - 1) / SLOT_UNITS;
    if (SYNC == GRID_SYNC) cooperative_groups::this_grid().sync();
    if (SYNC == COUNTER) {
      meet();
      barriers++;
      if (t == 0) asm volatile("red.release.gpu.global.add.u64 [%0],1;" ::"l"(&args.space->arrivals) : "memory");
    }
  }

  // Threads 64c to 64c + 63 write copy c. Each vector is written once a layer, and read by all before the next.
  __device__ bool publishes(Share s) const { return t % 64 < s.count && t / 64 < args.copies; }
  __device__ void publish(Step step, Share s, u32 lap, float value) {
    u16 word = (__half_as_ushort(__float2half(value)) & ~1) | (lap & 1);
    asm volatile("st.relaxed.gpu.global.u16 [%0],%1;" ::"l"(args.space->vectors[t / 64][step] + s.first + t % 64),
                 "h"(word)
                 : "memory");
  }
  template <int QUADS> __device__ void gather(int step, u32 lap, int at) {
    constexpr int LOADS = (QUADS + THREADS - 1) / THREADS;
    constexpr u32 TAG = 0x00010001;
    const uint4 *from = (uint4 *)args.space->vectors[blockIdx.x & (args.copies - 1)][step] + at;
    uint4 v[LOADS];
    auto pass = [&] {
      u32 want = lap & 1 ? TAG : 0, stale = 0;
      UNROLL for (int k = 0; k < LOADS; k++) v[k] = load(from + k * THREADS);
      UNROLL for (int k = 0; k < LOADS; k++) stale |=
          (v[k].x ^ want) | (v[k].y ^ want) | (v[k].z ^ want) | (v[k].w ^ want);
      return SYNC != TAGS || !(stale & TAG);
    };
    if (t < QUADS) {
      SPIN(!pass());
      UNROLL for (int k = 0; k < LOADS; k++)
          on_chip.x[t + k * THREADS] = {v[k].x & ~TAG, v[k].y & ~TAG, v[k].z & ~TAG, v[k].w & ~TAG};
    }
    meet();
  }

  // Finishes the last token's argmax, and takes the embedding. Adding the position keeps random weights out of a fixed
  // point.
  __device__ void embed(int position) {
    u64 key = 0;
    if (position && t < BLOCKS) SPIN(((key = load(args.space->best + t)) & 255) != position && SYNC == TAGS);
    on_chip.keys[warp] = warp_max(key);
    meet();
    u32 token = (u32(warp_max(on_chip.keys[lane % WARPS])) / 256 + position) % Model::VOCABULARY;
    const half *row = args.weights + Model::offset(LOGITS, 0) + size_t(token) * Model::H;
    if (t < Model::H / 8) on_chip.x[t] = ((uint4 *)row)[t];
    if (Share s = share<PROJECT>(0); publishes(s)) keep_residual(s, row[s.first + t % 64]);
    if (blockIdx.x + t == 0) args.space->tokens[position] = token;
    meet();
  }
  __device__ void keep_residual(Share s, float value) {
    residual = value;
    if (SYNC == LAUNCHES) args.space->residual[s.first + t % 64] = value;
  }

  template <Step S> __device__ void multiply(int position, int layer) {
    constexpr int LOADS = Model::UNIT / 256, SEGMENTS = Model::inputs(S) / Model::UNIT,
                  PER_OUTPUT = Model::width(S) / Model::UNIT;
    constexpr bool NORMED = S == QKV || S == UP || S == LOGITS;
    const Share s = share<S>(layer);
    const u32 lap = position * Model::LAYERS + layer + 1;
    uint4 w[BATCH][LOADS] = {}, x[LOADS];
    begin(w, s);
    if (SYNC == LAUNCHES && !NORMED && publishes(s)) residual = __ldcg(args.space->residual + s.first + t % 64);
    if (S == QKV && layer == 0)
      embed(position);
    else
      gather<Model::inputs(S) / 8>(S == QKV ? DOWN : S - 1, S == QKV ? lap - 1 : lap, t);
    UNROLL for (int k = 0; k < LOADS; k++) x[k] = on_chip.x[(warp % SEGMENTS * LOADS + k) * 32 + lane];
    // The norm's sum of squares is one more row, and scales the outputs.
    for (int base = 0; base < s.units + NORMED * SEGMENTS; base += BATCH * WARPS) {
      if (base) fetch(w, s, base);
      if (base + warp >= s.units + NORMED * SEGMENTS) break;
      float sums[BATCH] = {};
      UNROLL for (int b = 0; b < BATCH; b++) {
        int u = base + b * WARPS + warp;
        if (u < s.units) {
          UNROLL for (int k = 0; k < LOADS; k++) sums[b] += dot(w[b][k], x[k]);
        } else if (NORMED && u < s.units + SEGMENTS) {
          UNROLL for (int k = 0; k < LOADS; k++) sums[b] += dot(x[k], x[k]);
        }
      }
      on_chip.partial[base + lane / (32 / BATCH) * WARPS + warp] = totals(sums);
    }
    meet();
    auto row = [&](int unit) {
      float sum = 0;
      UNROLL for (int k = 0; k < SEGMENTS; k++) sum += on_chip.partial[unit + k];
      return sum;
    };
    const float scale = NORMED ? rsqrtf(row(s.units) * (1.f / Model::H) + 1e-5f) : 1;
    if (S == LOGITS) {
      u64 key = 0;
      for (int o = t; o < s.count; o += THREADS) {
        float logit = row(o * PER_OUTPUT) * scale;
        if (position == CHECKED) args.space->logits[s.first + o] = logit;
        key = max(key, u64(__float_as_uint(fmaxf(logit, 0))) << 32 | (s.first + o) << 8 | (position + 1));
      }
      on_chip.keys[warp] = warp_max(key);
      meet();
      key = warp_max(on_chip.keys[lane % WARPS]);
      if (t == 0)
        asm volatile("st.relaxed.gpu.global.u64 [%0],%1;" ::"l"(args.space->best + blockIdx.x), "l"(key) : "memory");
      meet();
    } else if (publishes(s)) {
      float value = row(t % 64 * PER_OUTPUT) * scale;
      if (S == UP) value = activate(value, row(t % 64 * PER_OUTPUT + SEGMENTS) * scale);
      if (!NORMED) keep_residual(s, value += residual);
      publish(S, s, lap, value);
    }
    end(s);
  }

  // A warp has 16 cached positions, eight lanes to each. The first also has the new one.
  __device__ void attend(int position, int layer) {
    const Share s = share<ATTEND>(layer);
    const u32 lap = position * Model::LAYERS + layer + 1, group = blockIdx.x / (Model::HEADS / Model::KV_HEADS);
    uint4 cache[2][4] = {};
    begin(cache, s);
    if (s.units) {
      gather<24>(QKV, lap, (t < 8 ? blockIdx.x : Model::HEADS + group + (t < 16 ? 0 : Model::KV_HEADS)) * 8 + t % 8);
      if (warp == WARPS - 1 && lane < 16) args.space->appended[layer][blockIdx.x][lane] = on_chip.x[8 + lane];
      float score[5], top = -INFINITY, mass = 0;
      UNROLL for (int j = 0; j < 5; j++) {
        score[j] = dot(j < 4 ? cache[0][j % 4] : on_chip.x[8 + lane % 8], on_chip.x[lane % 8]) / 8;
        UNROLL for (int far = 1; far < 8; far *= 2) score[j] += __shfl_xor_sync(~0u, score[j], far);
        if (j == 4 && t >= 8) score[j] = -INFINITY;
        top = fmaxf(top, score[j]);
      }
      UNROLL for (int far = 8; far < 32; far *= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, far));
      alignas(16) half2 mix[4] = {};
      UNROLL for (int j = 0; j < 5; j++) {
        float p = __expf(score[j] - top);
        uint4 v = j < 4 ? cache[1][j % 4] : on_chip.x[16 + lane % 8];
        UNROLL for (int k = 0; k < 4; k++) mix[k] = __hfma2(__float2half2_rn(p), pair((&v.x)[k]), mix[k]);
        mass += p;
      }
      UNROLL for (int far = 8; far < 32; far *= 2) {
        mass += __shfl_xor_sync(~0u, mass, far);
        UNROLL for (int k = 0; k < 4; k++) mix[k] += __shfl_xor_sync(~0u, mix[k], far);
      }
      if (lane < 8) {
        on_chip.mixed[warp][lane] = *(uint4 *)mix;
        on_chip.softmax[warp] = {top, mass};
      }
      meet();
      if (publishes(s)) {
        float sum = mass = 0;
        UNROLL for (int k = 0; k < WARPS; k++) top = fmaxf(top, on_chip.softmax[k].x);
        UNROLL for (int k = 0; k < WARPS; k++) {
          float share = __expf(on_chip.softmax[k].x - top);
          mass += share * on_chip.softmax[k].y;
          sum += share * __half2float(((half *)on_chip.mixed[k])[t % 64]);
        }
        publish(ATTEND, s, lap, __fdividef(sum, mass));
      }
    }
    end(s);
  }

  template <Step S> __device__ void step(int position, int layer) {
    if constexpr (S == ATTEND)
      attend(position, layer);
    else
      multiply<S>(position, layer);
  }
};

// Calls visit(step, position, layer) in the order of execution, with the step as a constant.
template <Step S> struct Constant {
  static constexpr Step STEP = S;
};
#pragma nv_exec_check_disable
template <class F> BOTH void for_steps(F visit) {
  for (int position = 0; position < TOKENS; position++) {
    _Pragma("nv_unroll 1") for (int layer = 0; layer < Model::LAYERS; layer++) {
      visit(Constant<QKV>(), position, layer);
      visit(Constant<ATTEND>(), position, layer);
      visit(Constant<PROJECT>(), position, layer);
      visit(Constant<UP>(), position, layer);
      visit(Constant<DOWN>(), position, layer);
    }
    visit(Constant<LOGITS>(), position, Model::LAYERS - 1);
  }
}

template <Sync SYNC, Fetch FETCH>
__global__ void __launch_bounds__(THREADS + 32 * (FETCH == RING), 1) persistent(Args args) {
  Block<SYNC, FETCH> block(args);
  if (FETCH == RING && threadIdx.x < SLOTS) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0],1;" ::"r"(local(on_chip.full + threadIdx.x)) : "memory");
    asm volatile("mbarrier.init.shared::cta.b64 [%0],%1;" ::"r"(local(on_chip.empty + threadIdx.x)), "n"(SLOT_UNITS)
                 : "memory");
    asm volatile("fence.proxy.async;" ::: "memory");
  }
  __syncthreads();
  if (threadIdx.x < THREADS)
    for_steps([&](auto s, int position, int layer) { block.template step<decltype(s)::STEP>(position, layer); });
  else if (FETCH == RING && threadIdx.x == THREADS)
    for_steps([&](auto s, int, int layer) { block.feed(block.template share<decltype(s)::STEP>(layer)); });
}

// The rival: the same code as a kernel for each step. Two blocks fit a multiprocessor, so a dependent launch can start
// early.
template <Step S> __global__ void __launch_bounds__(THREADS, 2) one_step(Args args, int position, int layer) {
  asm volatile("griddepcontrol.launch_dependents;");
  Block<LAUNCHES, INTO_REGISTERS>(args).template step<S>(position, layer);
}

// The twin of both decoders: the same algorithm and layout, with votes and no bounds checks.
#include "clock.cuh"

struct __align__(8) Variable {
  float prior;
  unsigned short first_edge;
  unsigned char degree, observables;
};

constexpr unsigned SIGN = 0x80000000u, FAR = 0x70000000u;

// Decodes `shots` syndromes of 16 words each, and writes an `Answer` of four words for each.
extern "C" __global__ void __launch_bounds__(1024)
    decoder(const unsigned *given_starts, const Variable *given_variables, const unsigned *given_edges,
            const unsigned *syndromes, unsigned *answers, int checks, int count, int edge_count, int shots, int by_warp,
            float gamma) {
  extern __shared__ uint2 least[];
  Variable *variables = (Variable *)(least + checks);
  unsigned *starts = (unsigned *)(variables + count), *edges = starts + checks + 1;
  float *messages = (float *)(edges + edge_count), *posterior = messages + edge_count;
  unsigned *unsatisfied = (unsigned *)(posterior + count);
  __shared__ unsigned syndrome[16], observables;
  const int t = threadIdx.x;
  for (int i = t; i <= checks; i += 1024) starts[i] = given_starts[i];
  for (int i = t; i < count; i += 1024) variables[i] = given_variables[i];
  for (int i = t; i < edge_count; i += 1024) edges[i] = given_edges[i];

  for (int shot = 0; shot < shots; shot++) {
    if (t < 16) syndrome[t] = syndromes[shot * 16 + t];
    if (t == 0) observables = 0;
    u64 start = together();
    for (int v = t; v < count; v += 1024) {
      Variable x = variables[v];
      posterior[v] = x.prior;
      for (int k = 0; k < x.degree; k++) messages[edges[x.first_edge + k] & 0xFFFF] = x.prior;
    }
    __syncthreads();
    int iterations = 0, is_unsolved = 1;
    while (is_unsolved && iterations < 30) {
      for (int c = by_warp ? t / 32 : t; c < checks; c += by_warp ? 32 : 1024) {
        unsigned one = FAR, two = FAR, sign = 0, fired = syndrome[c / 32] >> (c % 32) & 1;
        for (int e = starts[c] + (by_warp ? t % 32 : 0), end = starts[c + 1]; e < end; e += by_warp ? 32 : 1) {
          float message = messages[e];
          unsigned size = __float_as_uint(message) & ~SIGN;
          sign ^= message <= 0;
          two = min(two, max(one, size));
          one = min(one, size);
        }
        if (by_warp) {
          unsigned lowest = __reduce_min_sync(~0u, one);
          two = __reduce_min_sync(~0u, one == lowest ? two : one);
          if (__popc(__ballot_sync(~0u, one == lowest)) > 1) two = lowest;
          sign = __popc(__ballot_sync(~0u, sign));
          one = lowest;
        }
        if (!by_warp || t % 32 == 0) {
          least[c] = make_uint2(one | (sign ^ fired) << 31, two);
          unsatisfied[c] = fired;
        }
      }
      __syncthreads();
      for (int v = t; v < count; v += 1024) {
        Variable x = variables[v];
        float total = (1 - gamma) * x.prior + gamma * posterior[v];
        auto incoming = [&](unsigned edge) {
          float message = messages[edge & 0xFFFF];
          uint2 l = least[edge >> 16];
          unsigned size = (__float_as_uint(message) & ~SIGN) == (l.x & ~SIGN) ? l.y : l.x & ~SIGN;
          return __fmul_rn(0.75f, __uint_as_float(size | ((l.x & SIGN) ^ (unsigned)(message <= 0) << 31)));
        };
        for (int k = 0; k < x.degree; k++) total += incoming(edges[x.first_edge + k]);
        posterior[v] = total;
        for (int k = 0; k < x.degree; k++) {
          unsigned edge = edges[x.first_edge + k];
          messages[edge & 0xFFFF] = total - incoming(edge);
          if (total <= 0) atomicXor(&unsatisfied[edge >> 16], 1);
        }
      }
      __syncthreads();
      iterations++;
      is_unsolved = __syncthreads_or(t < checks && unsatisfied[t]);
    }
    for (int v = t; v < count; v += 1024)
      if (posterior[v] <= 0 && variables[v].observables) atomicXor(&observables, variables[v].observables);
    u64 end = together();
    if (t == 0) ((uint4 *)answers)[shot] = make_uint4(observables, iterations, is_unsolved != 0, end - start);
    __syncthreads();
  }
}

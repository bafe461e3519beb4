// The twin of matrix_product.rs, with NVIDIA's warp-level matrix functions.
#include <mma.h>

#include "clock.cuh"

using namespace nvcuda::wmma;

// The padding keeps the rows that one instruction reaches in different banks.
constexpr int SIZE = 128, PADDED = SIZE + 8;

// Each of eight warps has 64 x 32 of the sums.
__device__ void multiply(const half *a, const half *b, float *c) {
  const int top = threadIdx.x / 128 * 64, left = threadIdx.x / 32 % 4 * 32;
  fragment<accumulator, 16, 16, 16, float> sums[4][2];
#pragma unroll
  for (int n = 0; n < 8; n++) fill_fragment(sums[n / 2][n % 2], 0);
#pragma unroll
  for (int k = 0; k < SIZE; k += 16) {
    fragment<matrix_a, 16, 16, 16, half, row_major> of_a[4];
    fragment<matrix_b, 16, 16, 16, half, col_major> of_b[2];
#pragma unroll
    for (int i = 0; i < 4; i++) load_matrix_sync(of_a[i], a + (top + 16 * i) * PADDED + k, PADDED);
#pragma unroll
    for (int j = 0; j < 2; j++) load_matrix_sync(of_b[j], b + (left + 16 * j) * PADDED + k, PADDED);
#pragma unroll
    for (int n = 0; n < 8; n++) mma_sync(sums[n / 2][n % 2], of_a[n / 2], of_b[n % 2], sums[n / 2][n % 2]);
  }
#pragma unroll
  for (int n = 0; n < 8; n++)
    store_matrix_sync(c + (top + n / 2 * 16) * PADDED + left + n % 2 * 16, sums[n / 2][n % 2], PADDED, mem_row_major);
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(256)
    matrix_product(const half *a, const half *b, int rounds, float *c, u64 *time) {
  extern __shared__ __align__(32) float own_c[];
  half *own_a = (half *)(own_c + SIZE * PADDED), *own_b = own_a + SIZE * PADDED;
  for (int i = threadIdx.x; i < SIZE * SIZE; i += 256) {
    own_a[i / SIZE * PADDED + i % SIZE] = a[i];
    own_b[i / SIZE * PADDED + i % SIZE] = b[i];
  }
  u64 start = together();
  for (int round = 0; round < rounds; round++) multiply(own_a, own_b, own_c);
  if (threadIdx.x == 0) *time = now() - start;
  for (int i = threadIdx.x; i < SIZE * SIZE; i += 256) c[i] = own_c[i / SIZE * PADDED + i % SIZE];
}

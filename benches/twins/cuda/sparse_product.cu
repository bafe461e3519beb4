// The twin of sparse_product.rs.
#include "clock.cuh"

extern "C" __global__ void __launch_bounds__(1024)
    sparse_product(const unsigned *__restrict__ starts, const unsigned *__restrict__ columns,
                   const float *__restrict__ values, const float *__restrict__ x, int rows, float *__restrict__ y,
                   u64 *time) {
  u64 start = together();
  for (int row = threadIdx.x; row < rows; row += 1024) {
    float sum = 0;
    for (unsigned at = starts[row], end = starts[row + 1]; at < end; at++) sum += values[at] * x[columns[at]];
    y[row] = sum;
  }
  u64 end = together();
  if (threadIdx.x == 0) *time = end - start;
}

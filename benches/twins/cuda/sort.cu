// The twin of sort.rs.
#include "clock.cuh"

extern "C" __global__ void __launch_bounds__(1024)
    sort(const unsigned *unsorted, unsigned count, unsigned *sorted, u64 *time) {
  extern __shared__ unsigned keys[];
  for (unsigned i = threadIdx.x; i < count; i += 1024) keys[i] = unsorted[i];
  u64 start = together();
  for (unsigned size = 2; size <= count; size *= 2)
    for (unsigned gap = size / 2; gap > 0; gap /= 2) {
      for (unsigned pair = threadIdx.x; pair < count / 2; pair += 1024) {
        unsigned low = 2 * pair - (pair & (gap - 1));
        unsigned a = keys[low], b = keys[low + gap];
        if ((a > b) == ((low & size) == 0)) {
          keys[low] = b;
          keys[low + gap] = a;
        }
      }
      __syncthreads();
    }
  if (threadIdx.x == 0) *time = now() - start;
  for (unsigned i = threadIdx.x; i < count; i += 1024) sorted[i] = keys[i];
}

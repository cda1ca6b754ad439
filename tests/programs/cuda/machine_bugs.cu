// Bugs that machine code hides well: a pointer and a double each take two registers, calls are inlined, and a root's NaN
// is a constant in a function that ptxas adds.
#include "harness.h"

__device__ int after(const int *values, int i) {
  return values[i + 1];  // @beyond
}

__global__ void overrun(const int *values, int *steps) {
  steps[threadIdx.x] = after(values, threadIdx.x) - values[threadIdx.x];  // @called
}

__global__ void root(float *values) {
  values[threadIdx.x] = sqrtf(30 - values[threadIdx.x]);  // @root
}

__global__ void cancel(double *values, double huge) {
  double large = values[threadIdx.x] * huge;
  double gap = __dadd_rn(large, -values[31] * huge);  // @cancel
  values[32 + threadIdx.x] = gap * 2;
}

__global__ void early(const int *values, int *out) {
  __shared__ int tile[64];
  unsigned cell = __cvta_generic_to_shared(&tile[threadIdx.x]);
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4; cp.async.commit_group;" ::"r"(cell), "l"(values + threadIdx.x));
  __syncthreads();
  out[threadIdx.x] = tile[63 - threadIdx.x];  // @early
  asm volatile("cp.async.wait_group 0;" ::: "memory");
}

int main() {
  auto ramp = [](size_t i) { return (int)i; };
  Buffer<int> values(128, ramp), neighbour(128, ramp), steps(128);
  Buffer<float> floats(32, ramp);
  Buffer<double> doubles(64, [](size_t i) { return i == 31 ? 1e300 : 1; });
  overrun<<<1, 128>>>(values.data, steps.data);
  root<<<1, 32>>>(floats.data);
  cancel<<<1, 32>>>(doubles.data, 1e300);
  early<<<1, 64>>>(values.data, steps.data);
  floats.show("roots");
}

// Kernels whose threads fail to cooperate. A line that ends in @NAME is where the case NAME goes wrong.
#include "suite.h"

__global__ void mirror(int *data, bool mended) {
  __shared__ int staged[64];
  staged[threadIdx.x] = data[threadIdx.x];  // @no-barrier
  if (mended) __syncthreads();
  data[threadIdx.x] = staged[63 - threadIdx.x];
}

__global__ void warp_sum(const int *values, int *sum, bool mended) {
  __shared__ int partial[32];
  partial[threadIdx.x] = values[threadIdx.x];
  __syncwarp();
  for (int stride = 16; stride > 0; stride /= 2) {
    if (threadIdx.x < stride) partial[threadIdx.x] += partial[threadIdx.x + stride];  // @warp-lockstep
    if (mended) __syncwarp();
  }
  if (threadIdx.x == 0) *sum = partial[0];
}

__global__ void histogram(const int *values, int *bins, bool mended) {
  int bin = values[blockIdx.x * blockDim.x + threadIdx.x] % 32;
  if (mended)
    atomicAdd(&bins[bin], 1);
  else
    bins[bin]++;  // @histogram
}

__global__ void last_block_sums(int *partial, unsigned *done, int *total, bool mended) {
  if (threadIdx.x != 0) return;
  partial[blockIdx.x] = blockIdx.x + 1;  // @no-fence
  if (mended) __threadfence();
  if (atomicAdd(done, 1) != gridDim.x - 1) return;
  if (mended) __threadfence();
  int sum = 0;
  for (int block = 0; block < gridDim.x; block++) sum += partial[block];
  *total = sum;
}

__global__ void tiles(const int *values, int *sums, bool mended) {
  __shared__ int tile[64];
  int sum = 0;
  for (int round = 0; round < 2; round++) {
    tile[threadIdx.x] = values[64 * round + threadIdx.x];  // @tile-reuse
    __syncthreads();
    sum += tile[63 - threadIdx.x];
    if (mended) __syncthreads();
  }
  sums[threadIdx.x] = sum;
}

__global__ void half_wait(int *values, bool mended) {
  int value = values[threadIdx.x];
  if (threadIdx.x < 32 || mended) {
    value *= 2;
    __syncthreads();  // @skipped-barrier
  }
  values[threadIdx.x] = value;
}

__global__ void two_ways(int *values, bool mended) {
  if (threadIdx.x < 32 || mended) {
    values[threadIdx.x] += 1;
    __syncthreads();  // @two-barriers
  } else {
    __syncthreads();
    values[threadIdx.x] -= 1;
  }
}

// It gives up after about forty seconds, so that the GPU is never held.
__global__ void rendezvous(unsigned *arrived, unsigned expected) {
  long long deadline = clock64() + 80000000000ll;
  if (threadIdx.x == 0) {
    atomicAdd(arrived, 1);
    while (atomicAdd(arrived, 0) < expected && clock64() < deadline) __nanosleep(1000000);  // @spin
  }
  __syncthreads();
}

void run(const char *name, bool mended) {
  CASE("no-barrier") mirror<<<1, 64>>>(ramp<int>(64), mended);
  CASE("warp-lockstep") warp_sum<<<1, 32>>>(ramp<int>(32), blank<int>(1), mended);
  CASE("histogram") histogram<<<4, 32>>>(ramp<int>(128), ramp<int>(32, 0, 0), mended);
  CASE("no-fence") last_block_sums<<<4, 32>>>(blank<int>(4), ramp<unsigned>(1), blank<int>(1), mended);
  CASE("tile-reuse") tiles<<<1, 64>>>(ramp<int>(128), blank<int>(64), mended);
  CASE("skipped-barrier") half_wait<<<1, 64>>>(ramp<int>(64), mended);
  CASE("two-barriers") two_ways<<<1, 64>>>(ramp<int>(64), mended);
  CASE("spin") rendezvous<<<2, 64>>>(ramp<unsigned>(1), mended ? 2 : 3);
}

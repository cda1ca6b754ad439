// Correct kernels in the idioms of real code. None may draw a finding.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include <mma.h>

#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_scan.cuh>
#include <cuda/atomic>

#include "suite.h"

namespace cg = cooperative_groups;

__global__ void volatile_tail(const int *values, int *sum) {
  __shared__ int partial[128];
  int i = threadIdx.x;
  partial[i] = values[i];
  __syncthreads();
  if (i < 64) partial[i] += partial[i + 64];
  __syncthreads();
  if (i >= 32) return;
  volatile int *tail = partial;
  for (int stride = 32; stride > 0; stride /= 2) tail[i] += tail[i + stride];
  if (i == 0) *sum = tail[0];
}

__global__ void between_warps(int *heard) {
  __shared__ int letters[2], atomic_flag;
  __shared__ volatile int volatile_flag;
  cuda::atomic_ref<int, cuda::thread_scope_block> sent(atomic_flag);
  if (threadIdx.x == 0) atomic_flag = volatile_flag = 0;
  __syncthreads();
  if (threadIdx.x == 32) {
    letters[0] = heard[2];
    sent.store(1, cuda::memory_order_release);
  } else if (threadIdx.x == 64) {
    letters[1] = heard[3];
    __threadfence_block();
    volatile_flag = 1;
  } else if (threadIdx.x == 0) {
    for (int tries = 0; tries < 1 << 20 && !sent.load(cuda::memory_order_acquire);) tries++;
    heard[0] = letters[0];
    for (int tries = 0; tries < 1 << 20 && !volatile_flag;) tries++;
    __threadfence_block();
    heard[1] = letters[1];
  }
}

__global__ void pipelined(const float *values, float *sums) {
  __shared__ float tile[2][64];
  float sum = 0;
  __pipeline_memcpy_async(&tile[0][threadIdx.x], &values[threadIdx.x], 4);
  __pipeline_commit();
  for (int round = 0; round < 4; round++) {
    if (round < 3) __pipeline_memcpy_async(&tile[~round & 1][threadIdx.x], &values[64 * round + 64 + threadIdx.x], 4);
    __pipeline_commit();
    __pipeline_wait_prior(1);
    __syncthreads();
    sum += tile[round & 1][63 - threadIdx.x];
    __syncthreads();
  }
  sums[threadIdx.x] = sum;
}

__global__ void group_copy(const int *values, int *copies) {
  __shared__ int tile[128];
  auto block = cg::this_thread_block();
  cg::memcpy_async(block, tile, values, sizeof tile);
  cg::wait(block);
  copies[threadIdx.x] = tile[127 - threadIdx.x];
}

__global__ void tensor_tile(const float *values, float *product) {
  using namespace nvcuda::wmma;
  __shared__ __align__(32) half tile[256];
  __shared__ __align__(32) float result[256];
  for (int i = threadIdx.x; i < 256; i += 32) tile[i] = values[i] / 256;
  __syncwarp();
  fragment<matrix_a, 16, 16, 16, half, row_major> a;
  fragment<matrix_b, 16, 16, 16, half, col_major> b;
  fragment<accumulator, 16, 16, 16, float> c;
  fill_fragment(c, 0);
  load_matrix_sync(a, tile, 16);
  load_matrix_sync(b, tile, 16);
  mma_sync(c, a, b, c);
  store_matrix_sync(result, c, 16, mem_row_major);
  __syncwarp();
  for (int i = threadIdx.x; i < 256; i += 32) product[i] = result[255 - i];
}

__global__ void block_algorithms(int *values) {
  using Sort = cub::BlockRadixSort<int, 64, 2>;
  using Scan = cub::BlockScan<int, 64>;
  __shared__ union {
    Sort::TempStorage sort;
    Scan::TempStorage scan;
  } storage;
  int own[2] = {values[threadIdx.x] * 7 % 16, values[threadIdx.x + 64] % 16};
  Sort(storage.sort).Sort(own, 0, 4);
  __syncthreads();
  Scan(storage.scan).ExclusiveSum(own, own);
  values[threadIdx.x] = own[0] + own[1];
}

__global__ void compact(const int *values, int *count, int *kept) {
  int value = values[blockIdx.x * blockDim.x + threadIdx.x];
  if (value % 3) return;
  auto active = cg::coalesced_threads();
  int first;
  if (active.thread_rank() == 0) first = atomicAdd(count, active.size());
  kept[active.shfl(first, 0) + active.thread_rank()] = value;
}

__global__ void hand_over(int *flag, int *message, int *heard) {
  cuda::atomic_ref<int, cuda::thread_scope_device> ready(*flag);
  if (blockIdx.x == 0) {
    message[threadIdx.x] = threadIdx.x;
    __syncthreads();
    if (threadIdx.x == 0) ready.store(1, cuda::memory_order_release);
  } else {
    while (threadIdx.x == 0 && !ready.load(cuda::memory_order_acquire)) __nanosleep(1000);
    __syncthreads();
    heard[threadIdx.x] = message[63 - threadIdx.x];
  }
}

struct Particle {
  char kind;
  double mass;
  float3 place;
};

__constant__ float weights[4] = {1, 2, 3, 4};
__device__ int calls;

__device__ Particle make(int i) {
  Particle made;
  made.kind = i;
  made.mass = weights[i % 4];
  made.place = make_float3(sinf(1e6f * i), powf(i, 1.5f), logf(i));
  return made;
}

__device__ int depth(int n) { return n < 2 ? n : depth(n - 1) + depth(n - 2); }

__global__ void structures(Particle *particles, int *depths) {
  particles[threadIdx.x] = make(threadIdx.x);
  int *own = (int *)malloc(8), history[4];
  for (int i = 0; i < 4; i++) history[i] = depth(i + threadIdx.x % 2);
  own[1] = history[threadIdx.x % 4];
  depths[threadIdx.x] = own[1];
  free(own);
  if (atomicAdd(&calls, 1) == 0) printf("%d %g\n", history[0], particles[threadIdx.x].mass);
}

__global__ void move(const Particle *from, Particle *to) { to[threadIdx.x] = from[threadIdx.x]; }

__global__ void histogram(const int *values, int *bins, int *any_odd) {
  __shared__ int own[16];
  if (threadIdx.x < 16) own[threadIdx.x] = 0;
  __syncthreads();
  int value = values[blockIdx.x * blockDim.x + threadIdx.x];
  atomicAdd(&own[value % 16], 1);
  if (__syncthreads_or(value & 1) && threadIdx.x == 0) atomicOr(any_odd, 1);
  if (threadIdx.x < 16) atomicAdd(&bins[threadIdx.x], own[threadIdx.x]);
}

__global__ void guarded(const float *values, float *results, int count) {
  __shared__ float tile[64];
  if (threadIdx.x < count) tile[threadIdx.x] = values[threadIdx.x];
  __syncthreads();
  float ratio = tile[threadIdx.x] / tile[threadIdx.x];
  results[threadIdx.x] = threadIdx.x < count && !isnan(ratio) ? fmaxf(sqrtf(ratio - 2), 0) : -INFINITY;
}

__global__ void add(const float *a, const float *b, float *c, size_t pitch) {
  size_t i = blockIdx.x * pitch + threadIdx.x;
  c[i] = a[i] + b[i];
}

void run(const char *name, bool) {
  CASE("idioms") {
    volatile_tail<<<1, 128>>>(ramp<int>(128), blank<int>(1));
    between_warps<<<1, 96>>>(ramp<int>(4));
    pipelined<<<1, 64>>>(ramp<float>(256), blank<float>(64));
    group_copy<<<1, 64>>>(ramp<int>(128), blank<int>(64));
    tensor_tile<<<1, 32>>>(ramp<float>(256), blank<float>(256));
    block_algorithms<<<1, 64>>>(ramp<int>(128));
    compact<<<2, 64>>>(ramp<int>(128), ramp<int>(1), blank<int>(43));
    hand_over<<<2, 64>>>(ramp<int>(1), blank<int>(64), blank<int>(64));
    histogram<<<2, 64>>>(ramp<int>(128), ramp<int>(16), ramp<int>(1));
    guarded<<<1, 64>>>(ramp<float>(40), blank<float>(64), 40);

    float *managed, *pinned, *pitched, *pooled, host[2][32] = {};
    size_t pitch;
    cudaMallocManaged(&managed, 4096);
    cudaMallocHost(&pinned, 4096);
    for (int i = 0; i < 1024; i++) managed[i] = pinned[i] = i;
    cudaMallocPitch(&pitched, &pitch, 128, 2);
    cudaMemcpy2D(pitched, pitch, host, 128, 128, 2, cudaMemcpyHostToDevice);
    for (int round = 0; round < 2; round++) {
      cudaMallocAsync(&pooled, 2048 << round, 0);
      add<<<2, 32>>>(managed, pitched, pooled, pitch / 4);
      add<<<2, 32>>>(pooled, pinned, managed, pitch / 4);
      cudaFreeAsync(pooled, 0);
    }

    Particle *particles = blank<Particle>(4);
    structures<<<1, 4>>>(particles, blank<int>(4));
    move<<<1, 4>>>(particles, blank<Particle>(4));
  }
}

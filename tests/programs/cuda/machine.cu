// Kernels whose machine code has each kind of instruction that a twin treats in a way of its own. `trade` needs sm_90a.
#include <cassert>
#include <cstring>

#include "harness.h"

__constant__ float weights[4];
__device__ unsigned total;

// A divergent loop, a jump table, a call of division's slow path, and an array on the stack.
__global__ void branch(float *values, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  float value = values[i], recent[8] = {};
  for (int round = 0; round < i % 11; round++) recent[(i + round) % 8] += value / (round ? round : 1e-39f);
  asm volatile(
      "{ ways: .branchtargets first, second, third; brx.idx %1, ways;"
      "first: add.f32 %0, %0, 1.0; second: mul.f32 %0, %0, 3.0; third: }"
      : "+f"(value)
      : "r"(i % 3));
  values[i] = fminf(recent[i * 5 % 8], 1e6f) + value * weights[i % 4];
}

// Lanes that reach a shuffle apart, and warps that meet.
__global__ void meet(int *values, unsigned mask) {
  __shared__ int cells[64];
  int value = values[threadIdx.x];
  if (threadIdx.x % 2) value = __shfl_xor_sync(mask, value * 3, 1);
  else value = __shfl_xor_sync(mask, value + values[threadIdx.x + 64], 1);
  cells[threadIdx.x] = value + __popc(__ballot_sync(mask, value & 1));
  int odd = __syncthreads_count(value & 1);
  values[threadIdx.x] = cells[63 - threadIdx.x] + odd;  // @met
}

__global__ void count(unsigned *bins, double *sum, float *sums) {
  __shared__ unsigned own[4];
  __shared__ float part;
  if (threadIdx.x < 4) own[threadIdx.x] = 0, part = 0;
  __syncthreads();
  atomicAdd(&own[threadIdx.x * threadIdx.x % 4], 1);
  atomicAdd(&part, threadIdx.x);
  __syncthreads();
  if (threadIdx.x < 4) atomicAdd(&bins[threadIdx.x], own[threadIdx.x]);
  atomicMax(&bins[4], threadIdx.x * blockIdx.x);
  atomicInc(&bins[5], 99);
  atomicDec(&bins[6], 41);
  atomicAdd(sum, part);
  atomicAdd(&sums[threadIdx.x % 8], 0.5f);
  atomicXor(&total, threadIdx.x * 2654435761u * (blockIdx.x + 1));
}

// An asynchronous copy, both ways to load a matrix, and a product.
__global__ void multiply(const uint4 *halves, float4 *products) {
  __shared__ uint4 tile[32];
  unsigned row = __cvta_generic_to_shared(&tile[threadIdx.x]), a[4], b[2];
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2; cp.async.wait_all;" ::"r"(row), "l"(halves + threadIdx.x),
               "r"(threadIdx.x < 30 ? 16 : 4));
  __syncthreads();
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3])
               : "r"(row));
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];" : "=r"(b[0]), "=r"(b[1]) : "r"(row));
  float4 d = {};
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d.x), "+f"(d.y), "+f"(d.z), "+f"(d.w)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  products[threadIdx.x] = d;
}

// A block of 1024 threads leaves this no register to spare.
__global__ void __launch_bounds__(1024) crowd(float *values) {
  float held[48];
  for (int i = 0; i < 48; i++) held[i] = values[i * 1024 + threadIdx.x];
  __syncthreads();
  for (int i = 0; i < 48; i++) values[i * 1024 + (threadIdx.x + 1) % 1024] = held[i] * held[47 - i] + i;
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define SET_REGISTERS(way, count) asm volatile("setmaxnreg." #way ".sync.aligned.u32 " #count ";")
#else
#define SET_REGISTERS(way, count)
#endif

// One group of warps gives its registers to the other, and keeps the fewest that it may.
__global__ void __maxnreg__(128) trade(float *values) {
  if (threadIdx.x >= 128) {
    SET_REGISTERS(dec, 24);
    values[blockIdx.x * 256 + threadIdx.x] += 1;
    return;
  }
  SET_REGISTERS(inc, 232);
  values[blockIdx.x * 256 + threadIdx.x] *= 3;
}

__global__ void speak(const int *values, int limit) {
  if (threadIdx.x == 3) printf("value %d\n", values[threadIdx.x]);
  assert(values[threadIdx.x] != limit);
}

__global__ void stray(int *values, long far) { values[threadIdx.x + (blockIdx.x == 2 && threadIdx.x == 37 ? far : 0)] = 1; }

int main(int argc, char **argv) {
  Buffer<int> integers(128, [](size_t i) { return (int)(i * i % 13); });
  if (argc > 1) {
    if (!strcmp(argv[1], "assert")) speak<<<1, 4>>>(integers.data, 4);
    else stray<<<4, 64>>>(integers.data, 1l << 36);
    integers.show(argv[1]);
    return 0;
  }
  const float scales[] = {1, 2, 0.5f, -3};
  cudaMemcpyToSymbol(weights, scales, sizeof scales);
  Buffer<float> floats(48 * 1024, wobble), sums(8);
  Buffer<unsigned> bins(8), halves(128, [](size_t i) { return 0x3c003800u + (unsigned)(i * 0x30005 % 0x1000100 & 0x3ff03ff); });
  Buffer<double> sum(1);
  branch<<<3, 48>>>(floats.data, 140);
  floats.show("branch");
  meet<<<1, 64>>>(integers.data, ~0u);
  integers.show("meet");
  count<<<5, 96>>>(bins.data, sum.data, sums.data);
  cudaMemcpyFromSymbol(bins.data + 7, total, sizeof total, 0, cudaMemcpyDeviceToDevice);
  bins.show("bins"), sum.show("sum"), sums.show("sums");
  multiply<<<1, 32>>>((uint4 *)halves.data, (float4 *)floats.data);
  floats.show("multiply");
  crowd<<<1, 1024>>>(floats.data);
  floats.show("crowd");
  trade<<<2, 256>>>(floats.data);
  floats.show("trade");
  speak<<<1, 4>>>(integers.data, -1);
  integers.show("speak");
}

// Tensor cores, asynchronous copies, barriers in memory and clusters. Needs sm_90a.
#include <cooperative_groups.h>
#include <cuda.h>
#include <cuda_fp16.h>
#include <mma.h>

#include "harness.h"

__device__ unsigned shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

__global__ void copies(const int *in, int *out) {
  __shared__ __align__(16) int tile[128];
  int t = threadIdx.x;
  for (int i = 0; i < 4; i++) tile[4 * t + i] = -1;
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(tile + 4 * t)), "l"(in + 4 * t), "r"(t == 31 ? 8 : 16));
  asm volatile("cp.async.commit_group;");
  asm volatile("cp.async.wait_group 0;" ::: "memory");
  __syncthreads();
  out[t] = tile[127 - t];  // @copied
  int own = t == 9 ? 1000 : t;
  int total = __reduce_add_sync(~0u, own);
  out[32 + t] = total;  // @reduced
}

__global__ void fragments(const __half *in, float *out) {
  __shared__ __align__(16) __half tile[256], back[256];
  int t = threadIdx.x;
  for (int i = 0; i < 8; i++) tile[8 * t + i] = in[8 * t + i];
  __syncwarp();
  unsigned a[4];
  float d[4] = {};
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];" : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3]) : "r"(shared_address(tile + 8 * t)) : "memory");
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%4,%6}, {%0,%1,%2,%3};" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%4], {%0,%1,%2,%3};" ::"r"(a[3]), "r"(a[2]), "r"(a[1]), "r"(a[0]), "r"(shared_address(back + 8 * t)) : "memory");
  __syncwarp();
  out[t] = d[0] + d[1] + d[2] + d[3] + __half2float(back[t]);  // @multiplied
}

__global__ void tiles(const __half *in, float *out) {
  using namespace nvcuda::wmma;
  fragment<matrix_a, 16, 16, 16, __half, row_major> a;
  fragment<matrix_b, 16, 16, 16, __half, col_major> b;
  fragment<accumulator, 16, 16, 16, float> c;
  fill_fragment(c, 1);
  load_matrix_sync(a, in, 16), load_matrix_sync(b, in, 16);
  mma_sync(c, a, b, c);
  store_matrix_sync(out, c, 16, mem_row_major);
}

__global__ void groups(const __half *in, float *out) {
  __shared__ __align__(128) __half tile[1024];
  for (int i = threadIdx.x; i < 1024; i += 128) tile[i] = in[i];
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
  unsigned long long matrix = shared_address(tile) >> 4 | 8ull << 16 | 16ull << 32;
  float d[4] = {};
  asm volatile(
      "wgmma.fence.sync.aligned;"
      "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0,%1,%2,%3}, %4, %4, 1, 1, 1, 0, 0;"
      "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(matrix) : "memory");
  float sum = d[0] + d[1] + d[2] + d[3];
  out[threadIdx.x] = sum;  // @grouped
}

__global__ void bulk(const int *in, int *out, const __grid_constant__ CUtensorMap map) {
  __shared__ __align__(128) int flat[64], box[64];
  __shared__ unsigned long long barrier;
  unsigned t = threadIdx.x, at = shared_address(&barrier), done = 0;
  flat[t] = box[t] = -1;
  if (t == 0) asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(at));
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
  if (t == 0) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 512;" ::"r"(at));
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 256, [%2];" ::"r"(shared_address(flat)), "l"(in), "r"(at));
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {8, 2}], [%2];" ::"r"(shared_address(box)), "l"(&map), "r"(at));
  }
  for (int tries = 0; !done && tries < 100000; tries++)
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.b32 %0, 1, 0, p; }" : "=r"(done) : "r"(at) : "memory");
  flat[t] += 1000 * box[t];  // @arrived
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
  if (t == 0) asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 256; cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::"l"(out), "r"(shared_address(flat)) : "memory");
}

__global__ void __cluster_dims__(2, 1, 1) neighbours(int *out) {
  __shared__ int own[32], given[32];
  cooperative_groups::cluster_group cluster = cooperative_groups::this_cluster();
  int t = threadIdx.x, other = cluster.block_rank() ^ 1;
  own[t] = 100 * blockIdx.x + t, given[t] = -1;
  cluster.sync();
  cluster.map_shared_rank(given, other)[t] = 2 * cluster.map_shared_rank(own, other)[t];
  cluster.sync();
  out[32 * blockIdx.x + t] = given[t];  // @given
}

CUtensorMap map_of(int *data) {
  CUtensorMap map;
  void *encode;
  cuuint64_t size[] = {32, 8}, stride[] = {128};
  cuuint32_t box[] = {16, 4}, step[] = {1, 1};
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &encode, 12000, cudaEnableDefault);
  ((decltype(&cuTensorMapEncodeTiled))encode)(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 2, data, size, stride, box, step, {}, {}, {}, {});
  return map;
}

int main() {
  Buffer<int> in(256, [](size_t i) { return (int)i; }), out(128);
  Buffer<__half> halves(1024, [](size_t i) { return __float2half(i % 7); });
  Buffer<float> sums(256);
  copies<<<1, 32>>>(in.data, out.data), out.show("cp.async");
  fragments<<<1, 32>>>(halves.data, sums.data), sums.show("mma");
  tiles<<<1, 32>>>(halves.data, sums.data), sums.show("wmma");
  groups<<<1, 128>>>(halves.data, sums.data), sums.show("wgmma");
  bulk<<<1, 64>>>(in.data, out.data, map_of(in.data)), out.show("TMA");
  neighbours<<<4, 32>>>(out.data), out.show("cluster");
}

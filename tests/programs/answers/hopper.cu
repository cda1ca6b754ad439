// Bugs in matrices, copies and scopes. A line that ends in @NAME is where the case NAME goes wrong. Needs sm_90a.
#include "suite.h"

__device__ unsigned shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

constexpr unsigned ONES = 0x3c003c00;

// The tile has 16 keys of 8 halves, and the kernel fills `filled` of them. Rows 8 to 15 of A are never filled nor stored.
__global__ void tile_tail(float *out, int filled) {
  __shared__ __align__(16) unsigned keys[16][4], queries[16][8];
  unsigned t = threadIdx.x, a[4], b[2];
  for (int i = t; i < 4 * filled; i += 32) keys[i / 4][i % 4] = ONES;
  for (int i = t; i < 64; i += 32) queries[i / 8][i % 8] = ONES;
  __syncwarp();
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];" : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3]) : "r"(shared_address(&queries[t % 16][t / 16 * 4])) : "memory");
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0,%1}, [%2];" : "=r"(b[0]), "=r"(b[1]) : "r"(shared_address(keys[t % 16])) : "memory");  // @tile-tail
  float d[4] = {};
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  out[t] = d[0] + d[1];
}

// Only the first 32 rows of A are filled. The warps that hold `rows` rows of the result store them.
__global__ void group_tail(float *out, int rows) {
  __shared__ __align__(128) unsigned tile[512];
  for (int i = threadIdx.x; i < 256; i += 128) tile[i] = ONES;
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
  unsigned long long matrix = shared_address(tile) >> 4 | 8ull << 16 | 16ull << 32;
  float d[4] = {};
  asm volatile("wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0,%1,%2,%3}, %4, %4, 1, 1, 1, 0, 0; wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(matrix) : "memory");  // @group-tail
  if (threadIdx.x < 2 * rows) out[threadIdx.x] = d[0] + d[3];
}

// The last pair has only its low half.
__global__ void half_pair(float *out, int count) {
  __shared__ __align__(4) unsigned short halves[64];
  for (int i = threadIdx.x; i < 63; i += 32) halves[i] = 0x3c00;
  __syncwarp();
  unsigned pair = ((unsigned *)halves)[threadIdx.x];  // @half-pair
  float low, high;
  asm("{ .reg .b16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h; }" : "=f"(low), "=f"(high) : "r"(pair));
  out[threadIdx.x] = 2 * threadIdx.x + 1 < count ? low + high : low;
}

__global__ void short_copy(const float *in, float *out) {
  __shared__ float staged[32];
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(staged + threadIdx.x)), "l"(in + threadIdx.x));  // @copied-blank
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncwarp();
  out[threadIdx.x] = 2 * staged[31 - threadIdx.x];
}

__device__ void start_bulk_copy(float *staged, const float *in, unsigned barrier) {
  if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(barrier) : "memory");
  __syncthreads();
  if (threadIdx.x == 0) asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%2], 256; cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 256, [%2];" ::"r"(shared_address(staged)), "l"(in), "r"(barrier) : "memory");
}

#define AWAIT(barrier)                                    \
  for (int tries = 0, done = 0; !done && tries < 100000; tries++) \
  asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.b32 %0, 1, 0, p; }" : "=r"(done) : "r"(barrier) : "memory")

__global__ void bulk_in(const float *in, float *out) {
  __shared__ __align__(16) float staged[64];
  __shared__ unsigned long long barrier;
  start_bulk_copy(staged, in, shared_address(&barrier));
  AWAIT(shared_address(&barrier));  // @bulk-blank
  out[threadIdx.x] = 2 * staged[threadIdx.x];
}

// The second warp goes by a flag that no fence precedes.
__global__ void bulk_unawaited(const float *in, float *out, volatile int *flag, int waiters) {
  __shared__ __align__(16) float staged[64];
  __shared__ unsigned long long barrier;
  start_bulk_copy(staged, in, shared_address(&barrier));
  if (threadIdx.x >= waiters) for (int tries = 0; !*flag && tries < 100000; tries++) __nanosleep(20000);
  else AWAIT(shared_address(&barrier));  // @bulk-unawaited
  out[threadIdx.x] = staged[threadIdx.x], *flag = 1;
}

__global__ void bulk_out(float *out, float shift) {
  __shared__ __align__(16) float staged[32];
  staged[threadIdx.x] = (threadIdx.x + shift) / (threadIdx.x + shift);  // @bulk-nan
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
  if (threadIdx.x == 0) asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 128; cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::"l"(out), "r"(shared_address(staged)) : "memory");
}

__global__ void byte_floats(float *out, float shift) {
  float scale = (threadIdx.x + shift) / (threadIdx.x + shift), d[4] = {};  // @byte-nan
  unsigned a;
  asm("{ .reg .b16 h; cvt.rn.satfinite.e4m3x2.f32 h, %1, %2; mov.b32 %0, {h, h}; }" : "=r"(a) : "f"(scale), "f"(1.f));
  asm volatile("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {%0,%1,%2,%3}, {%4,%5,%5,%5}, {%5,%5}, {%0,%1,%2,%3};" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a), "r"(0x38383838));
  out[threadIdx.x] = d[0];
}

__global__ void __cluster_dims__(2, 1, 1) count_in_clusters(int *count) {
  asm volatile("red.relaxed.cluster.global.add.s32 [%0], 1;" ::"l"(count) : "memory");  // @cluster-scope
}

// Whichever block comes second reads what the first has stored.
__global__ void hand_over(int *slots, int *count, int *out, bool releases) {
  slots[blockIdx.x] = 1;  // @one-way-fence
  if (releases) asm volatile("fence.release.gpu;" ::: "memory");
  else asm volatile("fence.acquire.gpu;" ::: "memory");
  if (atomicAdd(count, 1) == 0) return;
  asm volatile("fence.acquire.gpu;" ::: "memory");
  *out = slots[1 - blockIdx.x];
}

void run(const char *name, bool mended) {
  auto input = [&] { return mended ? ramp<float>(64) : blank<float>(64); };
  CASE("tile-tail") tile_tail<<<1, 32>>>(blank<float>(32), mended ? 16 : 15);
  CASE("group-tail") group_tail<<<1, 128>>>(blank<float>(128), mended ? 32 : 48);
  CASE("half-pair") half_pair<<<1, 32>>>(blank<float>(32), mended ? 63 : 64);
  CASE("copied-blank") short_copy<<<1, 32>>>(input(), blank<float>(32));
  CASE("bulk-blank") bulk_in<<<1, 64>>>(input(), blank<float>(64));
  CASE("bulk-unawaited") bulk_unawaited<<<1, 64>>>(ramp<float>(64), blank<float>(64), ramp<int>(1), mended ? 64 : 32);
  CASE("bulk-nan") bulk_out<<<1, 32>>>(blank<float>(32), mended);
  CASE("byte-nan") byte_floats<<<1, 32>>>(blank<float>(32), mended);
  CASE("cluster-scope") count_in_clusters<<<mended ? 2 : 4, 1>>>(ramp<int>(1));
  CASE("one-way-fence") hand_over<<<2, 1>>>(ramp<int>(2), ramp<int>(1), blank<int>(1), mended);
}

// Tensor-core products in which a few numbers are NaN. The hardware shows which results they reach. Needs sm_90a.
#include <cuda_fp16.h>
#include <mma.h>

#include "harness.h"

constexpr int WORDS = 8192;

// Two halves, one of which is now and then a NaN. `rarity` is a power of two.
__device__ unsigned pair(unsigned index, unsigned rarity, float zero) {
  unsigned chance = (index + 977 * blockIdx.x) * 2654435761u >> 12, ones = 0x3c003c00;
  if (chance % rarity != 1) return ones;  // @one
  float poison = zero / zero;             // @poison
  return __byte_perm(ones, __half_as_ushort(__float2half(poison)), chance & rarity ? 0x5410 : 0x3254);
}

__device__ void keep(float *out, const float *sums, int count) {
  for (int i = 0; i < count; i++) {
    float sum = sums[i];
    if (isnan(sum))
      *out = sum;  // @nan
    else if (threadIdx.x % 13 == i)
      out[1] = sum;  // @number
  }
}

__global__ void registers(float *out, float zero) {
  unsigned v[6];
  for (int i = 0; i < 6; i++) v[i] = pair(6 * threadIdx.x + i, 64, zero);
  float d[4] = {};
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(v[0]), "r"(v[1]), "r"(v[2]), "r"(v[3]), "r"(v[4]), "r"(v[5]));
  keep(out, d, 4);
}

__global__ void tiles(float *out, float zero) {
  using namespace nvcuda::wmma;
  __shared__ __align__(32) unsigned words[256];
  for (int i = threadIdx.x; i < 256; i += 32) words[i] = pair(i, 128, zero);
  __syncwarp();
  fragment<matrix_a, 16, 16, 16, __half, row_major> a;
  fragment<matrix_b, 16, 16, 16, __half, col_major> b;
  fragment<accumulator, 16, 16, 16, float> c;
  fill_fragment(c, 1);
  load_matrix_sync(a, (__half *)words, 16), load_matrix_sync(b, (__half *)words + 256, 16);
  mma_sync(c, a, b, c);
  keep(out, c.x, 2);
}

// Each block has one of the four swizzles. The second product adds to the first, and has its A in registers.
template <int TRANSPOSED> __global__ void memory(float *out, float zero) {
  __shared__ __align__(1024) unsigned words[WORDS];
  for (int i = threadIdx.x; i < WORDS; i += 128) words[i] = pair(i, 256, zero);
  unsigned v[4];
  for (int i = 0; i < 4; i++) v[i] = pair(4 * threadIdx.x + i, 256, zero);
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
  unsigned long long layout = 128ull << 16 | 64ull << 32 | (unsigned long long)blockIdx.x << 62;
  unsigned long long a = __cvta_generic_to_shared(words) >> 4 | layout, b = a + 1024, c = b + 512;
  float d[8] = {};
  asm volatile(
      "wgmma.fence.sync.aligned;"
      "wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {%0,%1,%2,%3,%4,%5,%6,%7}, %8, %9, 0, 1, 1, %15, %15;"
      "wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {%0,%1,%2,%3,%4,%5,%6,%7}, {%11,%12,%13,%14}, %10, 1, 1, 1, %15;"
      "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7])
      : "l"(a), "l"(b), "l"(c), "r"(v[0]), "r"(v[1]), "r"(v[2]), "r"(v[3]), "n"(TRANSPOSED) : "memory");
  keep(out, d, 8);
}

// The sums are halves too, two in a register.
__global__ void halves(float *out, float zero) {
  unsigned v[6], d[2] = {};
  for (int i = 0; i < 6; i++) v[i] = pair(6 * threadIdx.x + i, 64, zero);
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0,%1}, {%2,%3,%4,%5}, {%6,%7}, {%0,%1};" : "+r"(d[0]), "+r"(d[1]) : "r"(v[0]), "r"(v[1]), "r"(v[2]), "r"(v[3]), "r"(v[4]), "r"(v[5]));
  float sums[4];
  for (int i = 0; i < 4; i++) sums[i] = __half2float(__ushort_as_half(d[i / 2] >> 16 * (i % 2)));
  keep(out, sums, 4);
}

// The sums go through shared memory, and into a result.
__global__ void stored(float *out, float *tile, float zero) {
  using namespace nvcuda::wmma;
  __shared__ __align__(32) unsigned words[256];
  __shared__ __align__(32) float sums[256];
  for (int i = threadIdx.x; i < 256; i += 32) words[i] = pair(i, 128, zero);
  __syncwarp();
  fragment<matrix_a, 16, 16, 16, __half, row_major> a;
  fragment<matrix_b, 16, 16, 16, __half, col_major> b;
  fragment<accumulator, 16, 16, 16, float> c;
  fill_fragment(c, 1);
  load_matrix_sync(a, (__half *)words, 16), load_matrix_sync(b, (__half *)words + 256, 16);
  mma_sync(c, a, b, c);
  store_matrix_sync(tile, c, 16, mem_row_major);  // @tile
  store_matrix_sync(sums, c, 16, mem_row_major);
  __syncwarp();
  keep(out, sums + 8 * threadIdx.x, 2);
}

__global__ void sampled(float *out, cudaTextureObject_t texture) {
  float texel = tex1Dfetch<float>(texture, threadIdx.x);  // @texel
  keep(out, &texel, 1);
}

// A texture of 32 zeros, but for one NaN.
cudaTextureObject_t texture_of(float *texels) {
  cudaMemset(texels, 0, 32 * sizeof(float));
  cudaMemset(texels + 5, 0xff, sizeof(float));
  cudaResourceDesc resource = {cudaResourceTypeLinear};
  resource.res.linear = {texels, cudaCreateChannelDesc<float>(), 32 * sizeof(float)};
  cudaTextureDesc plain = {};
  cudaTextureObject_t texture = 0;
  cudaCreateTextureObject(&texture, &resource, &plain, nullptr);
  return texture;
}

int main() {
  Buffer<float> out(2), tile(256), texels(32);
  registers<<<2, 32>>>(out.data, 0);
  tiles<<<1, 32>>>(out.data, 0);
  memory<0><<<4, 128>>>(out.data, 0);
  memory<1><<<4, 128>>>(out.data, 0);
  halves<<<2, 32>>>(out.data, 0);
  stored<<<1, 32>>>(out.data, tile.data, 0);
  sampled<<<1, 32>>>(out.data, texture_of(texels.data));
  return cudaDeviceSynchronize();
}

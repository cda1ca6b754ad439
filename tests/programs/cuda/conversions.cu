// One NaN goes through a different change of type in each block. Then one that the host gave is widened.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "harness.h"

constexpr int WAYS = 16;

__device__ float passed_on(int way, float nan, float one) {
  __half2 halves = __floats2half2_rn(one, nan);
  __nv_bfloat162 brains = __floats2bfloat162_rn(nan, one);
  switch (way) {
    case 0: return __half2float(__float2half(nan));
    case 1: return __bfloat162float(__float2bfloat16(nan));
    case 2: return (float)((double)nan * 1.1);
    case 3: return __high2float(__hadd2(halves, halves));
    case 4: return __low2float(__hfma2(brains, brains, brains));
    case 5: return __half2float(__double2half((double)nan + 0.1));
    case 6: return (float)__nv_fp8_e4m3(nan);
    case 7: return (float)__nv_fp8_e5m2(nan);
    case 8: return __half2float(__hmul(__float2half_rz(nan), __float2half(one)));
    case 9: return __high2float(__shfl_sync(1, halves, 0));
    case 10: return __half2float(hexp(__high2half(halves)));
    case 11: return __double2float_rz(sqrt((double)nan));
    case 12: return __half2float(__half(__low2bfloat16(brains)));
    case 13: return __low2float(__lowhigh2highlow(__hneg2(halves)));
    case 14: return __high2float(h2sqrt(halves));
    default: return __bfloat162float(__hmax_nan(brains.x, brains.y));
  }
}

__global__ void made(float *out, float zero) {
  float nan = zero / zero;                                 // @poison
  out[blockIdx.x] = passed_on(blockIdx.x, nan, zero + 1);  // @store
}

__global__ void given(float *out, const __half *half, const __nv_bfloat16 *brain, const double *wide) {
  out[0] = *half;
  out[1] = *brain;
  out[2] = *wide;
}

int main() {
  Buffer<float> out(WAYS), widened(3);
  Buffer<long> ones(1, [](size_t) { return -1; });
  made<<<WAYS, 1>>>(out.data, 0);
  given<<<1, 1>>>(widened.data, (__half *)ones.data, (__nv_bfloat16 *)ones.data, (double *)ones.data);
  return cudaDeviceSynchronize();
}

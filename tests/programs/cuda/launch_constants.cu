// Kernels that each read one thing that the driver puts in constant bank 0.
extern "C" {
__global__ void block_depth(unsigned *out) { *out = blockDim.z; }

__global__ void grid_depth(unsigned *out) { *out = gridDim.z; }

__global__ void local_address(int **out) {
  int own;
  *out = &own;
}

#if __CUDA_ARCH__ >= 900
__global__ void cluster(unsigned *out) { asm("mov.u32 %0, %%clusterid.x;" : "=r"(*out)); }

__global__ void clusters(unsigned *out) { asm("mov.u32 %0, %%nclusterid.x;" : "=r"(*out)); }
#endif
}

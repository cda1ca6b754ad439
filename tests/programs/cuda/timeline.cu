// A program for `record --host`, with pageable, pinned and managed memory. An argument has the host read too early.
#include <cstdio>

__global__ void sum_rows(const int *cells, int *sums, int width) {
  int total = 0;  // @first
  for (int k = 0; k < width; k++) total += cells[threadIdx.x * width + k];
  sums[threadIdx.x] = total;  // @sum
}

template <typename T>
__global__ void scale(T *values, T factor) {
  values[threadIdx.x] *= factor;  // @scale
}

static void CUDART_CB note(void *flag) {
  *(int *)flag = 1;  // @callback
}

int main(int count, char **) {
  int cells[8 * 4], *device = nullptr, *pinned, *managed, is_noted = 0, seen = 0;
  cudaStream_t stream;
  for (int &cell : cells) cell = 1;
  cells[21] = 1000;  // @typo
  cudaStreamCreate(&stream);
  cudaMalloc(&device, sizeof cells + 8 * sizeof(int));  // @allocate
  cudaMallocHost(&pinned, 8 * sizeof(int));
  cudaMallocManaged(&managed, 4 * sizeof(int));
  cudaMemcpy(device, cells, sizeof cells, cudaMemcpyHostToDevice);  // @upload
  sum_rows<<<1, 8, 0, stream>>>(device, device + 32, 4);  // @launch
  cudaMemcpyAsync(pinned, device + 32, 8 * sizeof(int), cudaMemcpyDeviceToHost, stream);  // @download
  if (count > 1) seen += pinned[2];  // @early_copy
  cudaStreamSynchronize(stream);
  for (int k = 0; k < 4; k++) managed[k] = pinned[4 + k];  // @share
  scale<<<1, 4, 0, stream>>>(managed, 3);  // @template
  if (count > 1) seen += managed[0];  // @early_kernel
  cudaLaunchHostFunc(stream, note, &is_noted);
  cudaStreamSynchronize(stream);
  printf("%d %d\n", managed[1], is_noted);  // @print
}

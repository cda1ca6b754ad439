// Writes an array in one stream and reads it in another. The argument names what orders the two; the ways whose names
// start with `racy` have nothing that does.
#include <cuda_runtime.h>

#include <cstdio>
#include <cstring>
#include <thread>

constexpr int COUNT = 256, BYTES = COUNT * sizeof(int);

__global__ void produce(int *data, int step = 1) {
  data[threadIdx.x * step] = threadIdx.x;  // @produce
}

__global__ void consume(const int *data, int *sums) {
  sums[threadIdx.x] = data[threadIdx.x] + 1;  // @consume
}

__global__ void count(int *total) { atomicAdd(total, 1); }

__global__ void raise_flag(volatile int *flag) { *flag = 1; }

__global__ void await_flag(volatile int *flag) {
  for (int round = 0; round < 1 << 22 && !*flag; round++) __nanosleep(1000);
}

int main(int, char **words) {
  auto is = [&](const char *way) { return !strcmp(words[1], way); };
  cudaStream_t first, second;
  cudaEvent_t event;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  int *data, *sums, *flag, *pinned;
  const bool is_captured = is("graph") || is("racy_graph");
  cudaStreamCreateWithFlags(&first, is("legacy") ? cudaStreamDefault : cudaStreamNonBlocking);
  cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking);
  if (is("legacy") || is("racy_legacy")) second = 0;
  if (is("per_thread")) first = second = cudaStreamPerThread;
  cudaEventCreate(&event);
  cudaMalloc(&data, 2 * BYTES), cudaMalloc(&sums, BYTES), cudaMalloc(&flag, 4), cudaMallocHost(&pinned, BYTES);
  cudaMemset(data, 0, 2 * BYTES), cudaMemset(flag, 0, 4), *pinned = 0;
  raise_flag<<<1, 1>>>(sums), await_flag<<<1, 1>>>(sums), produce<<<1, 1>>>(sums), consume<<<1, 1>>>(data, sums);
  cudaDeviceSynchronize();
  volatile int *polled = pinned;

  if (is_captured) {
    cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal);
    count<<<1, 1, 0, first>>>(flag);
    cudaEventRecord(event, first), cudaStreamWaitEvent(second, event);
  }
  if (is("pool")) cudaMallocAsync(&data, BYTES, first);
  if (is("waiter_first")) await_flag<<<1, 1, 0, second>>>(flag), consume<<<1, COUNT, 0, second>>>(data, sums);
  if (is("interleaved")) produce<<<1, COUNT, 0, first>>>(data, 2), produce<<<1, COUNT, 0, second>>>(data + 1, 2), cudaDeviceSynchronize();
  if (is("atomics")) count<<<1, COUNT, 0, first>>>(flag), count<<<1, COUNT, 0, second>>>(flag), cudaDeviceSynchronize();
  produce<<<1, COUNT, 0, first>>>(data);  // @first

  if (is("event") || is("graph")) cudaEventRecord(event, first), cudaStreamWaitEvent(second, event);
  if (is("racy_event")) cudaEventRecord(event, second), cudaStreamWaitEvent(first, event);
  if (is("stream") || is("interleaved") || is("atomics")) cudaStreamSynchronize(first);
  if (is("thread")) std::thread([&] { cudaStreamSynchronize(first); }).join();
  if (is("query")) while (cudaStreamQuery(first) == cudaErrorNotReady) continue;
  if (is("event_query")) for (cudaEventRecord(event, first); cudaEventQuery(event) == cudaErrorNotReady;) continue;
  if (is("free")) cudaFree(flag);
  if (is("pageable")) cudaMemcpyAsync(new int[COUNT], data, BYTES, cudaMemcpyDeviceToHost, first);
  if (is("callback")) cudaLaunchHostFunc(first, [](void *place) { *(volatile int *)place = 1; }, pinned);
  if (is("host_flag")) raise_flag<<<1, 1, 0, first>>>(pinned);
  if (is("copied_flag")) cudaMemcpyAsync(pinned, data + 1, 4, cudaMemcpyDeviceToHost, first);
  if (is("callback") || is("host_flag") || is("copied_flag")) while (!*polled) continue;
  if (is("flag") || is("waiter_first")) raise_flag<<<1, 1, 0, first>>>(flag);
  if (is("flag")) await_flag<<<1, 1, 0, second>>>(flag);
  if (is("pool")) cudaFreeAsync(data, first), cudaMallocAsync(&data, BYTES, second), produce<<<1, COUNT, 0, second>>>(data);

  if (is("racy_copy")) cudaMemcpyAsync(pinned, data, BYTES, cudaMemcpyDeviceToHost, second);  // @copy
  else if (!is("waiter_first")) consume<<<1, COUNT, 0, second>>>(data, sums);  // @second

  if (is_captured) {
    cudaEventRecord(event, second), cudaStreamWaitEvent(first, event);
    cudaStreamEndCapture(first, &graph), cudaGraphInstantiate(&executable, graph);
    cudaGraphLaunch(executable, first), cudaGraphLaunch(executable, first);
  }
  cudaDeviceSynchronize();
  printf("%s\n", cudaGetErrorName(cudaMemcpy(pinned, sums, BYTES, cudaMemcpyDeviceToHost)));
}

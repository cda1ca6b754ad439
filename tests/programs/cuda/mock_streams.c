// Makes the calls that its arguments name, each as NAME:STREAM, against a driver that runs nothing. With -DDRIVER it is
// that driver. Stream 1 is the legacy stream, 2 the per-thread one, those from 10 are non-blocking and those from 20 blocking.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEVICE = 0x100000, OTHER = 0x200000, PINNED = 0x300000, PAGEABLE = 0x400000, BYTES = 64, NOT_READY = 600 };

#ifdef DRIVER
#define SUCCEEDS(name) int name() { return 0; }
SUCCEEDS(cuInit) SUCCEEDS(cuStreamGetCtx) SUCCEEDS(cuLaunchKernel) SUCCEEDS(cuMemsetD8Async) SUCCEEDS(cuMemcpyAsync)
SUCCEEDS(cuMemcpy) SUCCEEDS(cuEventRecord) SUCCEEDS(cuStreamWaitEvent) SUCCEEDS(cuEventSynchronize) SUCCEEDS(cuCtxSynchronize)
SUCCEEDS(cuStreamSynchronize) SUCCEEDS(cuEventElapsedTime) SUCCEEDS(cuMemFreeAsync) SUCCEEDS(cuLaunchHostFunc)
SUCCEEDS(cuStreamWriteValue32_v2) SUCCEEDS(cuStreamWaitValue32_v2) SUCCEEDS(cuMemPrefetchAsync)
int cuCtxGetId(void *context, long *id) { return *id = 1, 0; }
int cuStreamIsCapturing(long stream, int *status) { return *status = 0; }
int cuStreamGetId(long stream, long *id) { return *id = stream, 0; }
int cuStreamGetFlags(long stream, unsigned *flags) { return *flags = stream / 10 == 1, 0; }
int cuStreamQuery(long stream) { return getenv("BUSY") ? NOT_READY : 0; }
int cuEventQuery(long event) { return cuStreamQuery(0); }
int cuPointerGetAttributes(int count, int *names, int **values, long address) {
  return *values[0] = address < PINNED ? 2 : address < PAGEABLE, *values[1] = 0;
}
#else
int cuLaunchKernel(), cuMemsetD8Async(), cuMemcpyAsync(), cuMemcpy(), cuEventRecord(), cuStreamWaitEvent(), cuEventSynchronize(),
    cuEventQuery(), cuEventElapsedTime(), cuStreamSynchronize(), cuCtxSynchronize(), cuStreamQuery(), cuMemFreeAsync(),
    cuLaunchHostFunc(), cuStreamWriteValue32_v2(), cuStreamWaitValue32_v2(), cuMemPrefetchAsync();

#define IS(call) (!strcmp(name, call))
int main(int count, char **words) {
  const long event = 0x50, device = DEVICE, other = OTHER, pinned = PINNED, pageable = PAGEABLE, bytes = BYTES, none = 0;
  cuLaunchKernel(0x20L, 1, 1, 1, 1, 1, 1, 0, 19L, NULL, NULL);
  for (char **word = words + 1; *word; word++) {
    char *name = strtok(*word, ":");
    long stream = atol(strtok(NULL, ":") ?: "0");
    if (IS("fill")) cuMemsetD8Async(device, 0, bytes, stream);  // @fill
    if (IS("beside")) cuMemsetD8Async(device + bytes, 0, bytes, stream);
    if (IS("read")) cuMemcpyAsync(other + stream * bytes, device, bytes, stream);  // @read
    if (IS("pinned")) cuMemcpyAsync(pinned, other, bytes, stream);
    if (IS("flag")) cuMemcpyAsync(pinned, other, 4L, stream);
    if (IS("pageable")) cuMemcpyAsync(pageable, other, bytes, stream);
    if (IS("fetch")) cuMemcpy(pinned, other, bytes);
    if (IS("record")) cuEventRecord(event, stream);
    if (IS("wait")) cuStreamWaitEvent(stream, event, 0);
    if (IS("await")) cuEventSynchronize(event);
    if (IS("poll")) cuEventQuery(event);
    if (IS("time")) cuEventElapsedTime(NULL, event, event);
    if (IS("sync")) stream ? cuStreamSynchronize(stream) : cuCtxSynchronize();
    if (IS("query")) cuStreamQuery(stream);
    if (IS("free")) cuMemFreeAsync(device, stream);
    if (IS("callback")) cuLaunchHostFunc(stream, none, none);
    if (IS("signal")) cuStreamWriteValue32_v2(stream, other, 1, 0);
    if (IS("expect")) cuStreamWaitValue32_v2(stream, other, 1, 0);
    if (IS("prefetch")) cuMemPrefetchAsync(other, bytes, 0, stream);
    if (IS("launch")) cuLaunchKernel(0x20L, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL);
  }
}
#endif

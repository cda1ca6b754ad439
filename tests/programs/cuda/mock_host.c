// Copies a value to a device and back, for `record --host`. With -DDRIVER it is a driver that copies only once it is
// waited for. An argument has the host read the result too early.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef DRIVER
static char memory[4096];
static struct { void *to, *from; long size; } queued;
int cuInit() { return 0; }
int cuStreamGetCtx() { return 0; }
int cuCtxGetId(void *context, long *id) { return *id = 1, 0; }
int cuStreamIsCapturing(long stream, int *status) { return *status = 0; }
int cuStreamGetId(long stream, long *id) { return *id = stream, 0; }
int cuStreamGetFlags(long stream, unsigned *flags) { return *flags = 1, 0; }
int cuMemAlloc_v2(void **address, long size) { return *address = memory, 0; }
int cuMemcpy(void *to, void *from, long size) { return memcpy(to, from, size), 0; }
int cuMemcpyAsync(void *to, void *from, long size) { return queued.to = to, queued.from = from, queued.size = size, 0; }
int cuStreamSynchronize() { return memcpy(queued.to, queued.from, queued.size), 0; }
int cuPointerGetAttributes(int count, int *names, int **values, char *address) {
  return *values[0] = address >= memory && address < memory + sizeof memory ? 2 : 1, *values[1] = 0;
}
#else
int cuMemAlloc_v2(), cuMemcpy(), cuMemcpyAsync(), cuStreamSynchronize();

int main(int count, char **words) {
  int cells[4] = {1, 2, 3, 4}, results[4] = {0}, *device = NULL;
  cells[2] = 30;  // @typo
  cuMemAlloc_v2(&device, sizeof cells);  // @allocate
  cuMemcpy(device, cells, sizeof cells);  // @upload
  cuMemcpyAsync(results, device, sizeof results, 10L);  // @download
  if (count > 1) cells[0] = results[1];  // @early
  cuStreamSynchronize(10L);
  printf("%d\n", results[2]);  // @print
}
#endif

// A driver with one device that runs nothing, and whose compiler crashes on a twin. Build it as libcuda.so.1.
#include <stdio.h>
#include <string.h>

#ifndef MAJOR
#define MAJOR 9
#endif

static int compile(void **handle, const char *ptx) {
  if (strstr(ptx, "$gt")) *(volatile int *)0 = 0;
  if (!memcmp(ptx, "\177ELF", 4)) fputs("the mock loaded machine code\n", stderr);
  *handle = (void *)16;
  return 0;
}

int cuInit(unsigned flags) { return 0; }
int cuDeviceGetCount(int *count) { return *count = 1, 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = 0; }
int cuCtxGetDevice(int *device) { return *device = 0; }
int cuDeviceGetName(char *name, int length, int device) { return strcpy(name, "Mock"), 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { return *value = attribute == 75 ? MAJOR : 0, 0; }
int cuCtxGetId(void *context, long *id) { return *id = 1, 0; }
int cuStreamIsCapturing(void *stream, int *status) { return *status = 0; }
int cuStreamGetId(void *stream, long *id) { return *id = 7, 0; }
int cuStreamGetCtx(void *stream, void **context) { return 0; }
int cuStreamGetFlags(void *stream, unsigned *flags) { return *flags = 0; }
int cuModuleLoadData(void **module, const char *ptx) { return compile(module, ptx); }
int cuModuleLoadDataEx(void **module, const char *ptx) { return compile(module, ptx); }
int cuLibraryLoadData(void **library, const char *ptx) { return compile(library, ptx); }
int cuModuleGetFunction(void **function, void *module, const char *name) { return *function = (void *)32, 0; }
int cuFuncGetAttribute(int *value, int attribute, void *function) { return *value = attribute == 5 ? 90 : 0, 0; }
int cuLaunchKernel(void *function) { return printf("launched %p\n", function), 0; }

// A function that no header has yet, with more arguments than any hook passes on.
int cuFutureWrite(double real, long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k, long l) {
  return printf("wrote %g %ld\n", real, l), 0;
}

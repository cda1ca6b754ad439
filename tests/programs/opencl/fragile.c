// A vendor's library that stands in front of the one that REAL names, and whose compiler crashes on SPIR-V.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_icd.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static cl_icd_dispatch real;

static cl_int device_info(cl_device_id device, cl_device_info name, size_t size, void *value, size_t *needed) {
  return real.clGetDeviceInfo(device, name, size, value, needed);
}

static cl_program crash(cl_context context, const void *module, size_t size, cl_int *status) { abort(); }

static void *real_function(const char *name) {
  return ((void *(*)(const char *))dlsym(dlopen(REAL, RTLD_LAZY), "clGetExtensionFunctionAddress"))(name);
}

static void take_over(void *object) {
  cl_icd_dispatch *table = *(cl_icd_dispatch **)object;
  if (table->clGetDeviceInfo == device_info) return;
  mprotect((void *)((size_t)table & -4096), (size_t)table % 4096 + sizeof *table, PROT_READ | PROT_WRITE);
  real = *table;
  table->clGetDeviceInfo = device_info;
  table->clCreateProgramWithIL = crash;
}

static cl_int list_platforms(cl_uint room, cl_platform_id *platforms, cl_uint *count) {
  cl_int status = ((clIcdGetPlatformIDsKHR_fn)real_function("clIcdGetPlatformIDsKHR"))(room, platforms, count);
  if (platforms) take_over(platforms[0]);
  return status;
}

void *clGetExtensionFunctionAddress(const char *name) {
  return strcmp(name, "clIcdGetPlatformIDsKHR") ? real_function(name) : list_platforms;
}

// A context on the first device, and short ways to build and launch kernels whose first argument is `out`.
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#define CL_ENABLE_BETA_EXTENSIONS
#include <CL/cl.h>
#include <CL/cl_ext.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static cl_platform_id platform;
static cl_device_id device;
static cl_context context;
static cl_command_queue queue;
static cl_mem out;
static cl_int status;

#define CHECK(call) check(call, __LINE__)
static void check(cl_int result, int line) {
  if (result == CL_SUCCESS) return;
  printf("error %d at line %d\n", result, line);
  exit(1);
}

static cl_mem zeros(size_t bytes) { return clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, bytes, calloc(1, bytes), NULL); }

static cl_command_queue new_queue(void) { return clCreateCommandQueueWithProperties(context, device, NULL, NULL); }

static void open_session(void) {
  setlinebuf(stdout);
  CHECK(clGetPlatformIDs(1, &platform, NULL));
  CHECK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
  context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  queue = new_queue();
  out = zeros(16);
}

static cl_program program_of(const char *text) { return clCreateProgramWithSource(context, 1, &text, NULL, NULL); }

static cl_kernel kernel_in(cl_program program) {
  cl_kernel kernel;
  CHECK(clCreateKernelsInProgram(program, 1, &kernel, NULL));
  CHECK(clSetKernelArg(kernel, 0, sizeof out, &out));
  return kernel;
}

static cl_kernel kernel_of(const char *text, const char *options) {
  cl_program program = program_of(text);
  CHECK(clBuildProgram(program, 1, &device, options, NULL, NULL));
  return kernel_in(program);
}

// Leaves the size of the work-groups to the runtime, unless there is one work-item.
static cl_event launch(cl_command_queue on, cl_kernel kernel, size_t items, cl_event after) {
  cl_event done;
  CHECK(clEnqueueNDRangeKernel(on, kernel, 1, NULL, &items, items == 1 ? &items : NULL, !!after, after ? &after : NULL, &done));
  return done;
}

static void show(void) {
  int values[4];
  CHECK(clEnqueueReadBuffer(queue, out, CL_TRUE, 0, sizeof values, values, 0, NULL, NULL));
  printf("out: %d %d %d %d\n", values[0], values[1], values[2], values[3]);
}

// Uses of OpenCL whose results must be the same in a recording. The first argument names one.
#include "session.h"
#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *ADD = "kernel void add(global int *out) { out[0] += 1; }";
static char **words;

static void run(cl_kernel kernel, size_t items) {
  launch(queue, kernel, items, NULL);
  show();
}

static void put(const char *path, const char *text) {
  FILE *file = fopen(path, "w");
  fputs(text, file);
  fclose(file);
}

// A header is rewritten between two builds, and is gone at the launches.
static void headers(void) {
  const char *source = "#include <outer.h>\nkernel void k(global int *out) { out[0] = chosen(); }";
  mkdir("é", 0700);
  put("é/outer.h", "#define NAME \"inner.h\"\n#include NAME\n");
  put("é/inner.h", "int chosen(void) { return 11; }\n");
  cl_kernel first = kernel_of(source, "-I é -D FIRST");
  put("é/inner.h", "int chosen(void) { return 22; }\n");
  cl_kernel second = kernel_of(source, "-I é -D SECOND");
  system("rm -r é");
  run(first, 1);
  run(second, 1);
}

// A header appears after the build, earlier in the search than the one that the build read.
static void hidden(void) {
  system("rm -rf near far && mkdir near far");
  put("far/value.h", "#define VALUE 1\n");
  cl_kernel kernel = kernel_of("#include <value.h>\nkernel void k(global int *out) { out[0] = VALUE; }", "-I near -I far");
  put("near/value.h", "#define VALUE 2\n");
  run(kernel, 1);
}

// The working folder and a folder of the options have a header of one name.
static void search(void) {
  system("mkdir -p far");
  put("far/both.h", "#define VALUE 1\n");
  put("both.h", "#define VALUE 2\n");
  run(kernel_of("#include \"both.h\"\nkernel void k(global int *out) { out[0] = VALUE; }", "-I far"), 1);
  run(kernel_of("#include <both.h>\nkernel void k(global int *out) { out[0] = VALUE; }", "-I far"), 1);
}

// source FILE OPTIONS ITEMS
static void source(void) {
  static char text[1 << 16];
  fread(text, 1, sizeof text - 1, fopen(words[0], "r"));
  run(kernel_of(text, words[1]), atoi(words[2]));
}

// linked COMPILE_OPTIONS LINK_OPTIONS: a product that is too small for a normal float.
static void linked(void) {
  cl_program part = program_of("kernel void k(global float *out) { out[0] = (out[1] + 1e-30f) * (out[2] + 1e-10f); }");
  CHECK(clCompileProgram(part, 1, &device, words[0], 0, NULL, NULL, NULL, NULL));
  run(kernel_in(clLinkProgram(context, 1, &device, words[1], 1, &part, NULL, NULL, NULL)), 1);
}

static void cancelled(void) {
  cl_kernel add = kernel_of(ADD, "");
  run(add, 1);
  cl_event go = clCreateUserEvent(context, NULL), done = launch(new_queue(), add, 1, go);
  CHECK(clSetUserEventStatus(go, -7));
  cl_int waited = clWaitForEvents(1, &done);
  clGetEventInfo(done, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL);
  printf("waited %d, status %d\n", waited, status);
  run(add, 1);
}

static atomic_int called;

static void await_callback(void) {
  while (!called) usleep(1000);
}

static void launch_again(cl_event event, cl_int state, void *kernel) {
  launch(queue, kernel, 1, NULL);
  clFlush(queue);
  called = 1;
}

static void callback(void) {
  cl_kernel add = kernel_of(ADD, "");
  cl_event go = clCreateUserEvent(context, NULL);
  CHECK(clSetEventCallback(launch(queue, add, 1, go), CL_COMPLETE, launch_again, add));
  clFlush(queue);
  CHECK(clSetUserEventStatus(go, CL_COMPLETE));
  await_callback();
  show();
}

static void launch_built(cl_program program, void *unused) {
  launch(queue, kernel_in(program), 1, NULL);
  called = 1;
}

// The build's callback launches. A later build fails, since the program has a kernel.
static void rebuilt(void) {
  cl_program program = program_of("#ifndef V\n#define V 1\n#endif\nkernel void k(global int *out) { out[0] += V; }");
  CHECK(clBuildProgram(program, 1, &device, "-DV=20", launch_built, NULL));
  await_callback();
  printf("rebuilt %d\n", clBuildProgram(program, 1, &device, "-DV=300", NULL, NULL));
  run(kernel_in(program), 1);
}

// A specialization constant is changed after the build.
static void specialized(void) {
  static char module[1 << 16];
  cl_program program = clCreateProgramWithIL(context, module, fread(module, 1, sizeof module, fopen(words[0], "r")), NULL);
  CHECK(clSetProgramSpecializationConstant(program, 3, 4, &(int){20}));
  CHECK(clBuildProgram(program, 1, &device, "", NULL, NULL));
  CHECK(clSetProgramSpecializationConstant(program, 3, 4, &(int){30}));
  run(kernel_in(program), 1);
}

// A clone's argument is set by each call that the runtime has, in the place of a buffer.
static void setters(void) {
  cl_kernel original = kernel_of("kernel void k(global int *out, global int *in) { out[0] = in[0]; }", "");
  cl_mem unused = zeros(4);
  CHECK(clSetKernelArg(original, 1, sizeof unused, &unused));
  cl_kernel clone = clCloneKernel(original, NULL);
  int *shared = clSVMAlloc(context, CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER, 4, 0);
  *shared = 5;
  CHECK(clSetKernelArgSVMPointer(clone, 1, shared));
  run(clone, 1);
  run(original, 1);
  clHostMemAllocINTEL_fn allocate = clGetExtensionFunctionAddressForPlatform(platform, "clHostMemAllocINTEL");
  cl_int (*set)(cl_kernel, cl_uint, void *) = clGetExtensionFunctionAddress("clSetKernelArgMemPointerINTEL");
  if (!set) set = clGetExtensionFunctionAddressForPlatform(platform, "clSetKernelArgMemPointerINTEL");
  int *unified = allocate(context, NULL, 4, 0, NULL);
  *unified = 6;
  CHECK(set(clone, 1, unified));
  run(clone, 1);
  if (!(set = clGetExtensionFunctionAddressForPlatform(platform, "clSetKernelArgDevicePointerEXT"))) return;
  enum { PRIVATE_ADDRESS = 0x5000, DEVICE_ADDRESS };
  cl_mem_properties fixed[] = {PRIVATE_ADDRESS, CL_TRUE, 0};
  void *address;
  cl_mem buffer = clCreateBufferWithProperties(context, fixed, CL_MEM_COPY_HOST_PTR, 4, &(int){7}, NULL);
  CHECK(clGetMemObjectInfo(buffer, DEVICE_ADDRESS, sizeof address, &address, NULL));
  CHECK(set(clone, 1, address));
  run(clone, 1);
}

static void destroyed(cl_context gone, void *unused) { called = 1; }

static void released(void) {
  cl_program program = program_of(ADD);
  CHECK(clBuildProgram(program, 1, &device, "", NULL, NULL));
  CHECK(clSetContextDestructorCallback(context, destroyed, NULL));
  cl_kernel add = kernel_in(program);
  clReleaseEvent(launch(queue, add, 1, NULL));
  show();
  clReleaseKernel(add), clReleaseProgram(program), clReleaseMemObject(out), clReleaseCommandQueue(queue);
  clReleaseContext(context);
  await_callback();
}

static volatile int *with_flags(cl_kernel kernel, volatile int *flags) {
  if (!flags) *(volatile long *)(flags = clSVMAlloc(context, CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER, 8, 0)) = 0;
  CHECK(clSetKernelArgSVMPointer(kernel, 1, (int *)flags));
  return flags;
}

static const char *WAIT = "kernel void wait(global int *out, volatile global int *flags) {\n"
                          "  flags[0] = 1;\n  while (!flags[1]) {}\n  out[1] = flags[1];\n}";

// The kernel waits for the host, which first makes another launch.
static void host(void) {
  cl_kernel wait = kernel_of(WAIT, ""), add = kernel_of(ADD, "");
  volatile int *flags = with_flags(wait, NULL);
  launch(queue, wait, 1, NULL);
  clFlush(queue);
  while (!flags[0]) usleep(1000);
  launch(queue, add, 1, NULL);
  flags[1] = 8;
  show();
}

// The kernel waits for one in another queue.
static void partner(void) {
  cl_kernel wait = kernel_of(WAIT, "");
  cl_kernel wake = kernel_of("kernel void wake(global int *out, volatile global int *flags) { flags[1] = 9; }", "");
  volatile int *flags = with_flags(wake, with_flags(wait, NULL));
  cl_mem own = zeros(4);
  CHECK(clSetKernelArg(wake, 0, sizeof own, &own));
  launch(queue, wait, 1, NULL);
  clFlush(queue);
  while (!flags[0]) usleep(1000);
  cl_command_queue other = new_queue();
  launch(other, wake, 1, NULL);
  clFinish(other);
  show();
}

// The kernel runs off the end of a buffer that is large enough to be a mapping of its own.
static void overrun(void) {
  cl_kernel kernel = kernel_of("kernel void k(global int *out) { for (long i = 0;; i += 1024) out[i] = -1; }", "");
  run(kernel_of(ADD, ""), 1);
  out = zeros(200 << 20);
  CHECK(clSetKernelArg(kernel, 0, sizeof out, &out));
  run(kernel, 1);
}

#define WAY(name) if (!strcmp(given[1], #name)) name();

int main(int count, char **given) {
  words = given + 2;
  open_session();
  WAY(headers) WAY(hidden) WAY(search) WAY(source) WAY(linked) WAY(cancelled) WAY(callback) WAY(rebuilt)
  WAY(specialized) WAY(setters) WAY(released) WAY(host) WAY(partner) WAY(overrun)
  return 0;
}

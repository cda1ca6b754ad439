// A kernel stores 1 in a word, something else writes 42 there, and `look` runs with it. The argument names the writer.
// Only the second word is ever loaded, so no load can tell a replay that the first has changed.
#include "session.h"

static cl_kernel store, look;
static int answer[4] = {42, 42, 42, 42};
static size_t origin[3], one[3] = {1, 1, 1};

static void finish(cl_kernel kernel) {
  launch(queue, kernel, 1, NULL);
  CHECK(clFinish(queue));
}

static void point_at(cl_mem buffer) {
  CHECK(clSetKernelArg(store, 1, sizeof buffer, &buffer));
  CHECK(clSetKernelArg(look, 1, sizeof buffer, &buffer));
}

static cl_mem stored_in(cl_mem buffer) {
  point_at(buffer);
  finish(store);
  return buffer;
}

static int *stored_at(int *pointer) {
  CHECK(clSetKernelArgSVMPointer(store, 1, pointer));
  CHECK(clSetKernelArgSVMPointer(look, 1, pointer));
  finish(store);
  return pointer;
}

static cl_mem image_of(cl_mem buffer) {
  cl_image_desc shape = {.image_type = CL_MEM_OBJECT_IMAGE1D_BUFFER, .image_width = 16, .buffer = buffer};
  cl_mem image = clCreateImage(context, 0, &(cl_image_format){CL_RGBA, CL_SIGNED_INT32}, &shape, NULL, &status);
  CHECK(status);
  return image;
}

static void write_natively(void *arguments) { **(int **)arguments = 42; }

static void native(void) {
  cl_mem buffer = stored_in(zeros(256)), argument = buffer;
  const void *place = &argument;
  CHECK(clEnqueueNativeKernel(queue, write_natively, &argument, sizeof argument, 1, &buffer, &place, 0, NULL, NULL));
}

static void image(void) { CHECK(clEnqueueFillImage(queue, image_of(stored_in(zeros(256))), answer, origin, one, 0, NULL, NULL)); }

static void drawn(void) {
  cl_mem picture = image_of(stored_in(zeros(256)));
  cl_kernel draw = kernel_of("kernel void draw(global int *out, write_only image1d_buffer_t image) {"
                             "  write_imagei(image, 0, (int4)42); }", "");
  CHECK(clSetKernelArg(draw, 1, sizeof picture, &picture));
  finish(draw);
}

static void system_memory(void) { *stored_at(calloc(4, 4)) = 42; }

static void host_pointer(void) {
  int *own = memset(aligned_alloc(4096, 4096), 0, 4096);
  stored_in(clCreateBuffer(context, CL_MEM_USE_HOST_PTR, 4096, own, NULL));
  *own = 42;
}

// One part of a buffer stays mapped while a kernel runs on another.
static void mapped(void) {
  cl_mem whole = zeros(8192), parts[2];
  for (int i = 0; i < 2; i++)
    parts[i] = clCreateSubBuffer(whole, 0, CL_BUFFER_CREATE_TYPE_REGION, &(cl_buffer_region){4096 * i, 4096}, NULL);
  stored_in(parts[1]);
  int *word = clEnqueueMapBuffer(queue, parts[1], CL_TRUE, CL_MAP_WRITE, 0, 4, 0, NULL, NULL, NULL);
  stored_in(parts[0]);
  *word = 42;
  CHECK(clEnqueueUnmapMemObject(queue, parts[1], word, 0, NULL, NULL));
  point_at(parts[1]);
}

// The write is enqueued after the launch, which waits for it.
static void later(void) {
  cl_mem buffer = stored_in(zeros(256));
  cl_event go = clCreateUserEvent(context, NULL);
  launch(queue, look, 1, go);
  CHECK(clEnqueueWriteBuffer(new_queue(), buffer, CL_TRUE, 0, 4, answer, 0, NULL, NULL));
  CHECK(clSetUserEventStatus(go, CL_COMPLETE));
}

#define EXTENSION(name) ((cl_int(*)())clGetExtensionFunctionAddressForPlatform(platform, #name))

static void commands(void) {
  cl_mem buffer = stored_in(zeros(256));
  cl_kernel inside = kernel_of("kernel void inside(global int *out) { out[0] = 42; }", "");
  CHECK(clSetKernelArg(inside, 0, sizeof buffer, &buffer));
  void *list = ((void *(*)())EXTENSION(clCreateCommandBufferKHR))(1, &queue, NULL, &status);
  CHECK(status);
  CHECK(EXTENSION(clCommandNDRangeKernelKHR)(list, NULL, NULL, inside, 1, NULL, one, one, 0, NULL, NULL, NULL));
  CHECK(EXTENSION(clFinalizeCommandBufferKHR)(list));
  for (int i = 0; i < 2; i++) {
    CHECK(EXTENSION(clEnqueueCommandBufferKHR)(0, NULL, list, 0, NULL, NULL));
    CHECK(clFinish(queue));
  }
}

#define WAY(name) if (!strcmp(given[1], #name)) name();

int main(int count, char **given) {
  open_session();
  store = kernel_of("kernel void store(global int *out, global int *words) { words[0] = 1; }", "");
  look = kernel_of("kernel void look(global int *out, global int *words) {\n  out[0] = words[1];\n}", "");
  WAY(native) WAY(image) WAY(drawn) WAY(system_memory) WAY(host_pointer) WAY(mapped) WAY(later) WAY(commands)
  finish(look);
  show();
  return 0;
}

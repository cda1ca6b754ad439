// Programs for `record --host`. The argument chooses one, and a second argument mends its bug.
#include <pthread.h>

#include "session.h"

enum { COUNT = 8 };
static const char *SQUARE = "kernel void square(global int *cells) {\n  cells[get_global_id(0)] *= cells[get_global_id(0)];\n}";
static cl_kernel square;
static int is_mended, notified;

static cl_mem buffer_for(cl_kernel kernel) {
  cl_mem buffer = clCreateBuffer(context, 0, COUNT * sizeof(int), NULL, &status);
  CHECK(clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
  return buffer;
}

static void copies(void) {
  int cells[COUNT], *results = malloc(sizeof cells);
  size_t length = 0;
  char name[256] = "";
  for (int k = 0; k < COUNT; k++) cells[k] = k;
  cells[5] = 30;  // @typo
  cl_mem buffer = buffer_for(square);
  CHECK(clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof name, name, &length));  // @ask
  CHECK(clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 0, sizeof cells, cells, 0, NULL, NULL));  // @write
  size_t items = COUNT;
  CHECK(clEnqueueNDRangeKernel(queue, square, 1, NULL, &items, NULL, 0, NULL, NULL));  // @launch
  CHECK(clEnqueueReadBuffer(queue, buffer, CL_FALSE, 0, sizeof cells, results, 0, NULL, NULL));  // @read
  if (!is_mended) cells[2] = results[3];  // @early
  CHECK(clFinish(queue));
  printf("%d\n", results[5]);  // @print
}

static void given(void) {
  int cells[COUNT] = {0};
  cells[3] = 9;  // @given
  cl_mem buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof cells, cells, NULL);  // @create
  cells[3] = 1;
  CHECK(clSetKernelArg(square, 0, sizeof buffer, &buffer));
  launch(queue, square, COUNT, NULL);
  CHECK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof cells, cells, 0, NULL, NULL));
  printf("%d\n", cells[3]);  // @squared
}

static void shared(void) {
  int *cells = clSVMAlloc(context, CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER, 2 * COUNT * sizeof(int), 0);
  for (int k = 0; k < COUNT; k++) cells[k] = 3;  // @fill
  CHECK(clSetKernelArgSVMPointer(square, 0, cells));
  launch(queue, square, COUNT, NULL);
  cells[COUNT] = 1;
  if (is_mended) CHECK(clFinish(queue));
  int seen = cells[4];  // @peek
  CHECK(clFinish(queue));
  printf("%d\n", cells[4] + !seen);  // @total
}

static void on_complete(cl_event event, cl_int outcome, void *amount) {
  __atomic_store_n(&notified, *(int *)amount, __ATOMIC_RELEASE);  // @callback
}

static void *work(void *seed) {
  cl_command_queue own = new_queue();
  cl_kernel kernel = kernel_of(SQUARE, "");
  cl_mem buffer = buffer_for(kernel);
  int cells[COUNT];
  for (int k = 0; k < COUNT; k++) cells[k] = (long)seed;  // @seed
  CHECK(clEnqueueWriteBuffer(own, buffer, CL_TRUE, 0, sizeof cells, cells, 0, NULL, NULL));
  launch(own, kernel, COUNT, NULL);
  CHECK(clEnqueueReadBuffer(own, buffer, CL_TRUE, 0, sizeof cells, cells, 0, NULL, NULL));
  return (void *)(long)cells[1];  // @result
}

static void threads(void) {
  pthread_t workers[2];
  void *results[2];
  for (long k = 0; k < 2; k++) pthread_create(&workers[k], NULL, work, (void *)(k + 5));
  for (int k = 0; k < 2; k++) pthread_join(workers[k], &results[k]);
  int amount = 7;
  cl_event gate = clCreateUserEvent(context, NULL);
  CHECK(clSetEventCallback(launch(queue, square, 4, gate), CL_COMPLETE, on_complete, &amount));
  CHECK(clSetUserEventStatus(gate, CL_COMPLETE));
  CHECK(clFinish(queue));
  while (!__atomic_load_n(&notified, __ATOMIC_ACQUIRE)) sched_yield();
  printf("%ld %ld %d\n", (long)results[0], (long)results[1], notified);
}

// The runtime reads the results into far more memory than is compared after each call.
static void large(void) {
  size_t count = 12 << 20, length = 0;
  char *text = malloc(count);
  memset(text, 'x', count);
  for (int k = 0; k < 40; k++) CHECK(clFlush(queue));
  CHECK(clGetPlatformInfo(platform, CL_PLATFORM_PROFILE, 64, text + count / 2 - 4, &length));
  for (int k = 0; k < 40; k++) CHECK(clFlush(queue));
  printf("%zu\n", length);  // @large
}

int main(int count, char **words) {
  is_mended = count > 2;
  open_session();
  square = kernel_of(SQUARE, "");
  if (!strcmp(words[1], "copies")) copies();
  if (!strcmp(words[1], "given")) given();
  if (!strcmp(words[1], "shared")) shared();
  if (!strcmp(words[1], "threads")) threads();
  if (!strcmp(words[1], "large")) large();
  if (!strcmp(words[1], "crash")) {
    show();
    *(volatile int *)out = *(volatile int *)(long)count;  // @crash
  }
}

// Writes a buffer in one command and reads it in another, in an out-of-order queue. The argument names what orders the
// two; the ways whose names start with `racy` have nothing that does.
#include "session.h"

#define IS(way) (!strcmp(words[1], way))

static volatile int is_called;

static void called(cl_event event, cl_int state, void *data) { is_called = 1; }

int main(int count, char **words) {
  open_session();
  cl_queue_properties properties[] = {CL_QUEUE_PROPERTIES, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 0};
  cl_command_queue first = clCreateCommandQueueWithProperties(context, device, properties, NULL), second = first;
  if (IS("racy_queues") || IS("finish") || IS("blocking")) first = new_queue(), second = new_queue();
  if (IS("in_order")) first = second = new_queue();
  cl_kernel produce = kernel_of("kernel void produce(global int *out) { out[get_global_id(0)] = 7; }", "");
  cl_kernel consume = kernel_of("kernel void consume(global int *out, global int *to) {\n to[get_global_id(0)] = out[2]; }", "");
  cl_mem sums = zeros(16);
  cl_event done, after = NULL, user;
  cl_int state = CL_QUEUED, values[4] = {0};
  CHECK(clSetKernelArg(consume, 1, sizeof sums, &sums));
  size_t items = 4;

  if (IS("user")) user = clCreateUserEvent(context, NULL), launch(second, consume, 4, user);
  if (IS("racy_write")) clEnqueueWriteBuffer(first, out, CL_FALSE, 0, 16, values, 0, NULL, &done);  // @write
  else clEnqueueNDRangeKernel(first, produce, 1, NULL, &items, NULL, 0, NULL, &done);  // @first
  CHECK(clFlush(first));

  if (IS("racy_release")) CHECK(clReleaseMemObject(clCreateBuffer(context, 0, 16, NULL, NULL)));
  if (IS("event")) after = done;
  if (IS("barrier")) CHECK(clEnqueueBarrierWithWaitList(first, 0, NULL, NULL));
  if (IS("marker") || IS("racy_marker")) CHECK(clEnqueueMarkerWithWaitList(first, 0, NULL, IS("marker") ? &after : &user));
  if (IS("wait") || IS("user")) CHECK(clWaitForEvents(1, &done));
  if (IS("user")) CHECK(clSetUserEventStatus(user, CL_COMPLETE));
  if (IS("finish")) CHECK(clFinish(first));
  if (IS("blocking")) CHECK(clEnqueueReadBuffer(first, sums, CL_TRUE, 0, 16, values, 0, NULL, NULL));
  if (IS("map")) clEnqueueMapBuffer(first, out, CL_TRUE, CL_MAP_READ, 0, 16, 1, &done, NULL, NULL);
  while (IS("poll") && state != CL_COMPLETE) clGetEventInfo(done, CL_EVENT_COMMAND_EXECUTION_STATUS, 4, &state, NULL);
  if (IS("callback")) CHECK(clSetEventCallback(done, CL_COMPLETE, called, NULL));
  while (IS("callback") && !is_called) continue;

  if (IS("racy_read")) clEnqueueReadBuffer(second, out, CL_TRUE, 0, 16, values, 0, NULL, NULL);  // @read
  else if (!IS("user")) clEnqueueNDRangeKernel(second, consume, 1, NULL, &items, NULL, !!after, after ? &after : NULL, NULL);  // @second
  CHECK(clFinish(first));
  CHECK(clFinish(second));
}

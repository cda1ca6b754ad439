// Each kernel reaches an array in another way, and stores to its elements in the reverse order of its work-items.
#include <sycl/sycl.hpp>

constexpr int COUNT = 1024;

struct Field {
  int length;
  short *cells;
};

int main() {
  sycl::queue queue;
  const sycl::nd_range<1> range{COUNT, 64};
  int step = 3;
  float *weights = sycl::malloc_shared<float>(COUNT, queue);
  double *values = sycl::malloc_shared<double>(COUNT, queue);
  Field field{COUNT, sycl::malloc_shared<short>(COUNT, queue)};
  sycl::buffer<int> counts{COUNT};
  queue.parallel_for<class Captured>(range, [=](sycl::nd_item<1> item) {
    int i = item.get_global_id(0);
    values[COUNT - 1 - i] = step + weights[i];  // @captured
  }).wait();
  queue.parallel_for<class Nested>(range, [=](sycl::nd_item<1> item) {
    int i = item.get_global_id(0);
    field.cells[field.length - 1 - i] = i;  // @nested
  }).wait();
  queue.submit([&](sycl::handler &handler) {
    sycl::accessor out{counts, handler, sycl::write_only};
    handler.parallel_for<class Accessed>(range, [=](sycl::nd_item<1> item) {
      int i = item.get_global_id(0);
      out[COUNT - 1 - i] = i;  // @accessed
    });
  }).wait();
  printf("%g %d\n", values[0] - weights[COUNT - 1], field.cells[0]);
}

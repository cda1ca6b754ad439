// Kernels that share data in SYCL's default queue, which is out of order. With an argument, one lacks its dependency.
#include <sycl/sycl.hpp>

int main(int count, char **) {
  constexpr int COUNT = 64;
  sycl::queue queue, other;
  std::vector<int> results(COUNT, 1);
  {
    sycl::buffer<int> a{results}, b{COUNT}, c{COUNT};
    auto add = [](sycl::queue &queue, sycl::buffer<int> &to, sycl::buffer<int> &from) {
      queue.submit([&](sycl::handler &handler) {
        sycl::accessor out{to, handler, sycl::write_only};
        sycl::accessor in{from, handler, sycl::read_only};
        handler.parallel_for(sycl::nd_range<1>{COUNT, 16}, [=](sycl::nd_item<1> item) {
          out[item.get_global_id()] = in[item.get_global_id()] + 1;
        });
      });
    };
    for (int round = 0; round < 3; round++) {
      add(queue, b, a), add(other, c, a), add(queue, a, c), add(other, c, b);
      if (round == 1) sycl::host_accessor{c}[0] = 5;
      queue.submit([&](sycl::handler &handler) { handler.fill(sycl::accessor{b, handler, sycl::write_only}, 3); });
    }
  }
  int *data = sycl::malloc_device<int>(COUNT, queue), *sums = sycl::malloc_device<int>(COUNT, queue);
  sycl::event ready = queue.memcpy(data, results.data(), sizeof(int) * COUNT);
  const sycl::nd_range<1> range{COUNT, 16};
  sycl::event doubled = queue.parallel_for(range, ready, [=](sycl::nd_item<1> item) {  // @first
    data[item.get_global_id(0)] *= 2;  // @produce
  });
  queue.parallel_for(range, count > 1 ? ready : doubled, [=](sycl::nd_item<1> item) {  // @second
    sums[item.get_global_id(0)] = data[item.get_global_id(0)] + 1;  // @consume
  });
  queue.wait();
  queue.memcpy(results.data(), sums, sizeof(int) * COUNT).wait();
}

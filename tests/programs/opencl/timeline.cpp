// A SYCL program for `record --host`: buffers, shared memory, a host task, and exceptions across the runtime.
#include <cstdio>
#include <stdexcept>
#include <sycl/sycl.hpp>
#include <vector>

class Grid {
 public:
  explicit Grid(int width) : m_width(width), m_cells(width * width, 1) {}
  int &cell(int index) { return m_cells[index]; }
  int width() const { return m_width; }
  int operator()(int row, int column) const { return m_cells[row * m_width + column]; }
  int grow() { return ++m_width; }
  int *data() { return m_cells.data(); }

 private:
  int m_width;
  std::vector<int> m_cells;
};

int main() {
  sycl::queue queue;
  Grid grid(4);
  grid.cell(6) = 20;  // @typo
  {
    sycl::buffer<int> buffer(grid.data(), 16);
    queue.submit([&](sycl::handler &handler) {  // @submit
      sycl::accessor cells(buffer, handler);  // @accessor
      handler.parallel_for(16, [=](sycl::id<1> i) {
        cells[i] += 2;  // @add
      });
    });
  }
  int *shared = sycl::malloc_shared<int>(4, queue), total = 0, caught = 0;
  shared[1] = grid(1, 2);  // @share
  sycl::event doubled = queue.single_task([=] {
    shared[0] = 2 * shared[1];  // @double
  });
  queue.submit([&](sycl::handler &handler) {
    handler.depends_on(doubled);
    handler.host_task([&] {
      total = shared[0] + grid.width();  // @task
    });
  }).wait();
  try {
    queue.memcpy(nullptr, shared, 4).wait();
  } catch (const sycl::exception &) {
    caught += 1;  // @runtime_error
  }
  try {
    queue.submit([&](sycl::handler &) { throw std::runtime_error("no work"); });
  } catch (const std::runtime_error &) {
    caught += 10;  // @own_error
  }
  printf("%d %d\n", total, caught);  // @print
  sycl::free(shared, queue);
}

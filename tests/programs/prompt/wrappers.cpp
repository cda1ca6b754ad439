// The standard library's types that wrap or view other values, for comparing the prompt with gdb.
#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <tuple>
#include <variant>
#include <vector>

struct Point { int x, y; };
struct Nothing {};

int main() {
  std::optional<Point> some = Point{1, 2}, none;
  std::variant<int, double, Point> first = 7, last = Point{3, 4};
  std::pair<char, float> pair{'a', 0.5};
  std::pair<unsigned short, long long> sizes{1, 2};
  std::tuple<int, Nothing, std::tuple<double>> tuple{1, {}, 2.5};
  std::shared_ptr<int> owner = std::make_shared<int>(4), sharer = owner, empty;
  std::weak_ptr<int> watcher = owner, expired = std::make_shared<int>(5);
  std::atomic<long> counter{-6};
  std::string_view view = std::string_view("some text").substr(2, 5);
  int row[] = {1, 2, 3, 4};
  std::span<int> part(row + 1, 2), bare;
  std::span<int, 4> whole(row);
  std::vector<bool> flags{true, false, true}, unset;
  return 0;  // @ready
}

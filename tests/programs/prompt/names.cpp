// C++ names that hide or resemble each other, for comparing what gdb and gtrace print.
namespace shapes {
enum class Kind { Circle, Square };
struct Square { long side, area; };
namespace {
int hidden = 4;
}
}  // namespace shapes

struct Base {
  static int made;
  int member = 1;
  enum Mode { FAST = 1 };
  Mode mode = FAST;
};
struct Derived : Base {
  int member = 2;
  enum Speed { FAST = 2 };
  Speed speed = FAST;
  int sum() const {
    return member + made + FAST;  // @sum
  }
};
int Base::made = 10, made = 100;
char letters[9] = "abcabcab";

struct Root { int shared = 5; };
struct Left : virtual Root { long left = 6; };
struct Right : virtual Root { long right = 7; };
struct Diamond : Left, Right { int own = 8; };

int twice(int value) {
  return 2 * value;
}
double twice(double value) {
  return 2 * value;
}
long twice(const shapes::Square &square, unsigned long times) {
  return square.side * times;
}

int twice(char *text, ...) {
  return *text;
}
int twice(const char *text, ...) {
  return *text;
}

template <typename T> T least(T a, T b) {
  return a < b ? a : b;
}

struct Holes {
  char tag;
  unsigned low : 3, high : 9;
  struct Inner { char c; short s; } inner;
  union { char c; double d; } either;
  char last;
} holes;

int main() {
  shapes::Kind kind = shapes::Kind::Square;
  shapes::Square square{3, 9};
  Derived derived;
  Diamond diamond;
  Right *right = &diamond;
  twice(1), twice(1.5), twice(square, 2);
  derived.sum();
  least<short>(1, 2), least<unsigned long>(3, 4);
  twice("a");
  char letter = 0;
  twice(&letter);
  try {
    throw 7;
  } catch (int) {
  }
  return shapes::hidden - 3 - int(kind);
}

// One element of an array is a NaN. It goes through loops that an optimiser turns into vector instructions.
#include <math.h>

enum { COUNT = 64, POISONED = 21 };

#define LOOP(name, To, From, value)                                                    \
  __attribute__((noinline)) static void name(To *restrict out, const From *restrict in) { \
    for (int i = 0; i < COUNT; i++) out[i] = (value);                                  \
  }

LOOP(divide, float, int, (float)(in[i] * in[i]) / in[i])  // @poison
LOOP(widen, double, float, in[i] * 2.5)
LOOP(narrow, float, double, in[i] + 1)
LOOP(negate, float, float, -in[i])
LOOP(absolute, float, float, fabsf(in[i]))
LOOP(root, float, float, sqrtf(in[i]))
LOOP(choose, float, float, in[i] > 100 ? 100 : in[i])
LOOP(reverse, float, float, in[COUNT - 1 - i])
LOOP(fuse, float, float, in[i] * in[i] + 3)
LOOP(square, float, float, in[i] * in[i])  // @square

int counts[COUNT];
float given[COUNT] = {[POISONED] = NAN}, squared[COUNT];
float a[COUNT], b[COUNT];
double wide[COUNT];

int main(int argc, char **argv) {
  for (int i = 0; i < COUNT; i++) counts[i] = argc * (i - POISONED);
  divide(a, counts);
  widen(wide, a), narrow(b, wide);
  negate(a, b), absolute(b, a), root(a, b), choose(b, a);
  reverse(a, b), fuse(b, a), reverse(a, b);
  square(squared, given);
  return a[0] == 0;  // @done
}

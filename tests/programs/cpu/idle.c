// Runs a few instructions a hundred times a second, for ever.
#include <unistd.h>

long ticks;

int main(void) {
  for (;;) {
    ticks++;  // @tick
    usleep(10000);
  }
}

// Stores into a large shared mapping that a child could write, and does not.
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int main(void) {
  int *shared = mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (fork() == 0) _exit(0);
  shared[0] = 7;  // @stored
  usleep(100);
  int value = shared[0];
  return value - 7;  // @loaded
}

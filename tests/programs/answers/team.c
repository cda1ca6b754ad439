// One thread of a team never ends. The first waits for it at a barrier or at the end of the region, as the argument says.
#include <omp.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
  int has_barrier = argc > 1 && !strcmp(argv[1], "barrier");
#pragma omp parallel num_threads(2)
  {
    if (omp_get_thread_num() == 1) pause();  // @stuck
    if (has_barrier) {
#pragma omp barrier
    }
  }
}

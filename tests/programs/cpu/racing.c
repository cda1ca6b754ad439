// Adds up a word that a child keeps changing, with instructions that take it straight from memory.
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

int main(void) {
  volatile long *word = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), sum = 0;
  if (fork() == 0)
    for (prctl(PR_SET_PDEATHSIG, SIGKILL);;) ++*word;
  while (!*word) usleep(100);
  for (int round = 0; round < 200000; round++) __asm__("add %1, %0; cmp %1, %0" : "+r"(sum) : "m"(*word));
}

// Fills its address space up to RLIMIT_AS, and prints how much it got, which recording must not change.
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PIECE = 1 << 20, MOST = 1024 };

static void fill(const char *who) {
  static void *pieces[MOST];
  struct rlimit limit;
  int count = 0;
  getrlimit(RLIMIT_AS, &limit);
  while (count < MOST && (pieces[count] = mmap(NULL, PIECE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) != MAP_FAILED) count++;
  for (int index = count; index--;) munmap(pieces[index], PIECE);
  printf("%s got %d of %lu and %lu\n", who, count, limit.rlim_cur >> 20, limit.rlim_max >> 20);  // @filled
  fflush(stdout);
}

int main(int count, char **words) {
  if (count > 1) return fill(words[1]), 0;
  setrlimit(RLIMIT_AS, &(struct rlimit){64 << 20, 96 << 20});
  fill("the program");
  printf("inverted %d\n", setrlimit(RLIMIT_AS, &(struct rlimit){96 << 20, 64 << 20}));
  fflush(stdout);
  if (fork() == 0) fill("a child"), _exit(0);
  wait(NULL);
  execl(words[0], words[0], "a new program", NULL);
}

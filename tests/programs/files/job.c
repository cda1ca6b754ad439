// Ends, or does not, in the way that its first argument names.
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

unsigned long sum;
unsigned char noise[4096];

static size_t measure(const char *text) {
  return strlen(text);  // @crash
}

static void announce(void) {
  puts("ready");
  fflush(stdout);
}

// Prints the number of each signal that comes, up to the second real-time one.
static void listen(void) {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, NULL);
  announce();
  for (int number = 0; number != SIGRTMIN + 1; fflush(stdout)) printf("%d\n", number = sigwaitinfo(&all, NULL));
}

// Loads bytes that do not compress.
static void churn(int rounds) {
  int random = open("/dev/urandom", O_RDONLY);
  for (int round = 0; round < rounds && read(random, noise, sizeof noise) > 0; round++)
    for (size_t i = 0; i < sizeof noise; i += 8) sum += *(unsigned long *)(noise + i);
}

static void report_inheritance(void) {
  struct sigaction action;
  for (int number = 1; number < 32; number++)
    if (sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN) printf("ignores %d\n", number);
  printf("stderr is %s\n", fcntl(2, F_GETFD) < 0 ? "closed" : "open");
}

// Waits for a file to appear, and then writes over it, renames another over it, or removes it.
static void take_file(const char *deed, const char *name) {
  while (access(name, F_OK)) usleep(10000);
  if (!strcmp(deed, "remove")) return (void)unlink(name);
  FILE *file = fopen(strcmp(deed, "replace") ? name : "new", "w");
  fputs("precious\n", file);
  fclose(file);
  rename("new", name);
}

int main(int count, char **words) {
  const char *mode = count > 1 ? words[1] : "", *rank = getenv("SLURM_PROCID");
  if (!strcmp(mode, "crash") || (rank && *rank == '2')) return measure(words[count]);
  if (!strcmp(mode, "listen")) listen();
  if (!strcmp(mode, "churn")) churn(atoi(words[2]));
  if (!strcmp(mode, "inherit")) report_inheritance();
  if (!strcmp(mode, "write")) fputs("precious\n", fopen(words[2], "w"));
  if (!strcmp(mode, "overwrite") || !strcmp(mode, "replace") || !strcmp(mode, "remove")) take_file(mode, words[2]);
  if (!strcmp(mode, "idle")) {
    sum = 42;
    announce();
    for (;;) pause();  // @idle
  }
  puts("finished");  // @finished
  return rank && *rank == '1' ? 3 : 0;
}

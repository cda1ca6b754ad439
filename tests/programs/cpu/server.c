// Runs until the file `stop` exists: one thread counts, one waits in `epoll_wait`, and one sleeps.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <unistd.h>

static volatile int is_over, traps;
static int interruptions;
static long rounds, total;

static void tally(long round) {
  total += round;  // @tally
}

static void *count(void *unused) {
  while (!is_over) {
    tally(rounds++);
    if (rounds % 1000 == 0) usleep(1000);
  }
  return unused;
}

static void *await_nothing(void *unused) {
  int poller = epoll_create1(0);
  for (struct epoll_event event; !is_over;) interruptions += epoll_wait(poller, &event, 1, 200) < 0;  // @wait
  return unused;
}

static void note_trap(int signal) { traps += signal == SIGTRAP; }

int main(void) {
  pthread_t threads[2];
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  signal(SIGTRAP, note_trap);
  pthread_create(&threads[0], NULL, count, NULL);
  pthread_create(&threads[1], NULL, await_nothing, NULL);
  fclose(fopen("ready", "w"));
  while (access("stop", F_OK)) interruptions += usleep(20000) < 0;
  is_over = 1;
  for (int index = 0; index < 2; index++) pthread_join(threads[index], NULL);
  __asm__("int3");
  raise(SIGTRAP);
  printf("sum %s, interruptions %d, traps %d\n", total == rounds * (rounds - 1) / 2 ? "right" : "wrong", interruptions, traps);
  return 0;
}

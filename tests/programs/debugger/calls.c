/* Small functions for gdb to step. The first argument picks what the program does. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

volatile int flag, is_spinning;

double halve(int value) {
  double half = value * 0.5;  // @halve
  return half;  // @halved
}

int fetch(int *place) {
  return *place;  // @fetch
}

void spin(void) {
  while (!flag) is_spinning = 1;  // @spin
}

int take(void) {
  char letter = 0;
  long count = read(0, &letter, 1);
  return letter + count;  // @taken
}

static void note(int number) { flag = number; }

int interrupted(int pid) {
  kill(pid, SIGUSR1);
  kill(pid, SIGWINCH);
  int seen = flag;
  return seen;  // @seen
}

static void *release(void *unused) {
  while (!is_spinning) usleep(1000);
  flag = 1;
  return unused;
}

void leave(void) { _exit(3); }

static char data[1 << 18];
static int orders[2], bulk[2], news[2], waiter, results[5];

/* For each order it sends signals that the parent ignores, and then does its part in the parent's call. */
static void pester(int parent) {
  for (char order; read(orders[0], &order, 1) == 1;) {
    for (int round = 0; round < 3; round++) usleep(30000), kill(parent, round ? SIGCHLD : SIGHUP);
    if (order == 'n') write(news[1], "", 1);
    for (long left = order == 'b' ? sizeof data : 0; left > 0;) left -= read(bulk[0], data, sizeof data);
    while (order == 'h' && !kill(parent, SIGUSR1)) usleep(300000);
  }
  _exit(0);
}

static void *await_news(void *result) {
  struct epoll_event event;
  *(int *)result = epoll_wait(waiter, &event, 1, -1);
  return NULL;
}

void block(void) {
  struct epoll_event event;
  syscall(SYS_write, orders[1], "t", 1);
  results[1] = syscall(SYS_epoll_wait, waiter, &event, 1, 200);
  syscall(SYS_write, orders[1], "b", 1);
  results[2] = syscall(SYS_write, bulk[1], data, sizeof data);
  syscall(SYS_write, orders[1], "n", 1);
  results[0] = syscall(SYS_epoll_wait, waiter, &event, 1, -1);
}

static void block_in_many_ways(void) {
  pthread_t other;
  int parent = getpid();
  pipe(orders), pipe(bulk), pipe(news);
  if (!fork()) close(orders[1]), close(1), close(2), pester(parent);
  signal(SIGHUP, SIG_IGN), signal(SIGUSR1, note);
  epoll_ctl(waiter = epoll_create(1), EPOLL_CTL_ADD, news[0], &(struct epoll_event){EPOLLIN});
  pthread_create(&other, NULL, await_news, &results[3]);
  halve(1);
  if (!vfork()) _exit(0);
  block();
  pthread_join(other, NULL);
  read(news[0], data, 1), write(orders[1], "h", 1), await_news(&results[4]);
  signal(SIGUSR1, SIG_IGN);
  printf("epoll %d, timeout %d, write %d, thread %d, handled %d\n", results[0], results[1], results[2], results[3], results[4]);
}

int main(int count, char **words) {
  pthread_t helper;
  const char *mode = words[1];
  if (!strcmp(mode, "halve")) printf("%g %g %s\n", halve(5), halve(9), words[count - 1]);
  if (!strcmp(mode, "fault")) return fetch(NULL);
  if (!strcmp(mode, "take")) return fprintf(stderr, "took %d\n", take()) < 0;
  if (!strcmp(mode, "signal")) return signal(SIGUSR1, note), interrupted(getpid());
  if (!strcmp(mode, "wait")) pthread_create(&helper, NULL, release, NULL);
  if (!strcmp(mode, "wait") || !strcmp(mode, "hang")) spin();
  if (!strcmp(mode, "block")) block_in_many_ways();
  if (!strcmp(mode, "leave")) leave();
  return 0;
}

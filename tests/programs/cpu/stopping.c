// Stops by each signal that stops a process, while a child looks whether any thread goes on before SIGCONT.
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile struct { long ticks, is_stopping, has_gone_on; } *shared;

static void *tick(void *unused) {
  for (;;) shared->ticks++, usleep(500);
}

// Waits until the other thread stands still, says whether the first has gone on, and continues the process.
static int watch(pid_t parent) {
  for (long seen = -1; !shared->has_gone_on && (!shared->is_stopping || seen != shared->ticks); usleep(50000)) seen = shared->ticks;
  int has_gone_on = shared->has_gone_on;
  while (!shared->has_gone_on) kill(parent, SIGCONT), usleep(10000);
  return has_gone_on;
}

void unrelated(void) {}

int main(int count, char **words) {
  pid_t self = getpid();
  pthread_t other;
  int status;
  unrelated();
  if (count > 1) return raise(SIGSTOP);  // @forever
  // The kernel drops a terminal's stop signals in a group that no shell could continue.
  setpgid(0, 0);
  shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  pthread_create(&other, NULL, tick, NULL);
  for (int index = 0; index < 4; index++) {
    int number = (int[]){SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU}[index];
    shared->is_stopping = shared->has_gone_on = 0;
    if (fork() == 0) _exit(watch(self));
    shared->is_stopping = 1;
    raise(number);
    shared->has_gone_on = 1;
    wait(&status);
    printf("signal %d %s\n", number, status ? "went on" : "stopped");
  }

  // A stop does end `epoll_wait`.
  shared->has_gone_on = 0;
  if (fork() == 0) {
    while (!shared->has_gone_on) kill(self, SIGSTOP), usleep(20000), kill(self, SIGCONT), usleep(20000);
    _exit(0);
  }
  int result = epoll_wait(epoll_create(1), &(struct epoll_event){0}, 1, -1);
  printf("epoll_wait %d %s\n", result, strerror(errno));
  shared->has_gone_on = 1;
  wait(NULL);
}

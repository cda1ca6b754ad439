// Has a timer signal its process while the first thread is busy. Linux runs the handler there, and lets the other sleep.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/time.h>
#include <unistd.h>

static pthread_t first;
static volatile int handled, elsewhere, woken;

static void on_alarm(int number) { elsewhere += !pthread_equal(pthread_self(), first), handled++; }

static void *sleep_on(void *unused) {
  for (int epoll = epoll_create(1);; woken++) epoll_wait(epoll, &(struct epoll_event){0}, 1, -1);
}

int main(void) {
  pthread_t other;
  first = pthread_self();
  signal(SIGALRM, on_alarm);
  pthread_create(&other, NULL, sleep_on, NULL);
  for (int round = 0; round < 20; round++) {
    usleep(1000);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 1000}}, NULL);
    while (handled == round) getppid();
  }
  printf("%d elsewhere, %d woken\n", elsewhere, woken);
}

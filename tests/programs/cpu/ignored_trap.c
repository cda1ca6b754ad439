// Ignores or blocks SIGTRAP around calls of `named`, and prints what became of that, which recording must not change.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile int handled;

static void on_trap(int number) { handled++; }

int named(int value) { return value + 1; }

static void show(const char *when) {
  struct sigaction action;
  sigset_t mask;
  sigaction(SIGTRAP, NULL, &action);
  sigprocmask(SIG_BLOCK, NULL, &mask);
  const char *name = action.sa_handler == SIG_IGN ? "ignored" : action.sa_handler == SIG_DFL ? "default" : "handler";
  printf("%s: %s, blocked %d, handled %d\n", when, name, sigismember(&mask, SIGTRAP), handled);
  fflush(stdout);
}

static void on_other(int number) { named(0), show("in a handler"); }

int main(int count, char **words) {
  sigset_t trap;
  int status;
  show("at the start");
  if (count > 1) return raise(SIGTRAP);
  sigemptyset(&trap);
  sigaddset(&trap, SIGTRAP);
  signal(SIGTRAP, on_trap);
  sigprocmask(SIG_BLOCK, &trap, NULL);
  named(1), named(2), raise(SIGTRAP), show("blocked");
  sigprocmask(SIG_UNBLOCK, &trap, NULL);
  named(3), show("unblocked");
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_other, .sa_mask = trap}, NULL);
  raise(SIGUSR1), named(4), raise(SIGTRAP), show("after a handler");

  signal(SIGTRAP, SIG_IGN);
  named(5), raise(SIGTRAP), kill(getpid(), SIGTRAP), show("ignored");
  if (fork() == 0) raise(SIGTRAP), show("in a child"), _exit(0);
  wait(&status);
  if (vfork() == 0) _exit(named(6));
  wait(&status);
  printf("child of vfork %d\n", WEXITSTATUS(status));
  named(7), show("before exec");
  execl(words[0], words[0], "again", NULL);
}

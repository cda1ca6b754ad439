// Crashes in the host's code, in the way that the first argument names, after a kernel has run.
// The second argument names a handler to set first, and the third says whether that is "early" or "late".
#include "session.h"
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>

static int *volatile nowhere = (int *)24;
static volatile int zero;
static sigjmp_buf safety;
static char *page;

static void bus(void) {
  *(volatile char *)mmap(NULL, 4096, PROT_WRITE, MAP_SHARED, fileno(tmpfile()), 0) = 1;  // @bus
}

static int overflow(int depth) { return overflow(depth + 1) + depth; }  // @overflow

static void crash(const char *way) {
  if (!strcmp(way, "segv")) *nowhere = 1;  // @segv
  if (!strcmp(way, "call")) ((void (*)(void))nowhere)();  // @call
  if (!strcmp(way, "fpe")) zero = 7 / zero;  // @fpe
  if (!strcmp(way, "ill")) __builtin_trap();  // @ill
  if (!strcmp(way, "abort")) abort();  // @abort
  if (!strcmp(way, "runtime")) clGetDeviceInfo(device, CL_DEVICE_TYPE, 8, nowhere, NULL);  // @runtime
  if (!strcmp(way, "bus")) bus();
  if (!strcmp(way, "overflow")) overflow(0);
  for (int i = 0; !strcmp(way, "pages") && i < 1000; i++) {
    mprotect(page, 4096, PROT_NONE);
    page[0]++;
  }
}

static const char *manner;

static void handle(int number, siginfo_t *info, void *context) {
  sigset_t blocked;
  sigprocmask(SIG_BLOCK, NULL, &blocked);
  if (!strcmp(manner, "mend")) return (void)mprotect(page, 4096, PROT_READ | PROT_WRITE);
  printf("signal %d, code %d, address %p, blocked %d %d\n", number, info->si_code, info->si_addr,
         sigismember(&blocked, SIGUSR1), sigismember(&blocked, SIGUSR2));
  if (!strcmp(manner, "jump")) siglongjmp(safety, 1);
  if (!strcmp(manner, "exit")) exit(3);
  if (!strcmp(manner, "abort")) abort();
  signal(number, SIG_DFL);
  if (!strcmp(manner, "raise")) raise(number);
}

static void set_handler(void) {
  struct sigaction action = {.sa_sigaction = handle, .sa_flags = SA_SIGINFO};
  sigaddset(&action.sa_mask, SIGUSR1);
  sigaction(SIGSEGV, &action, NULL);
}

int main(int count, char **words) {
  page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  manner = count > 3 ? words[2] : NULL;
  if (manner && !strcmp(words[3], "early")) set_handler();
  open_session();
  if (manner && !strcmp(words[3], "late")) set_handler();
  launch(queue, kernel_of("kernel void k(global int *out) { out[0] = 1; }", ""), 1, NULL);
  show();
  if (sigsetjmp(safety, 1)) return 4;
  crash(words[1]);  // @crash
  return 0;
}

// Blocks in many ways while signals that it ignores rain on it, and prints each result, which recording must not change.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { BYTES = 1 << 19, PIECE = 1 << 15 };
static char data[BYTES];
static const struct timespec BRIEF = {0, 40000000};
static volatile int is_over;

static void show(const char *name, long result) { printf("%s %ld %s\n", name, result, result < 0 ? strerror(errno) : "ok"); }

// Starts a process that slowly reads all of the data and checks it, or slowly writes it.
static void partner(int end, int reads) {
  if (fork()) return;
  char piece[PIECE];
  for (long done = 0, got; done < BYTES; done += got, usleep(3000)) {
    got = reads ? read(end, piece, PIECE) : write(end, data + done, PIECE);
    if (got <= 0 || (reads && memcmp(piece, data + done, got))) _exit(1);
  }
  _exit(0);
}

static void transferred(const char *name, long result) {
  int status;
  show(name, result);
  wait(&status);
  show("partner", status);
}

static void transfer(void) {
  int pipes[2], sockets[2];
  static char into[BYTES], large[8 << 20];
  struct iovec out[] = {{data, 100000}, {data, 0}, {data + 100000, BYTES - 100000}};
  struct iovec in[] = {{into, 200000}, {into + 200000, BYTES - 200000}};
  pipe(pipes);
  socketpair(AF_UNIX, SOCK_STREAM, 0, sockets);
  partner(pipes[0], 1), transferred("write", write(pipes[1], data, BYTES));
  partner(pipes[0], 1), transferred("writev", writev(pipes[1], out, 3));
  partner(sockets[0], 1), transferred("send", send(sockets[1], data, BYTES, 0));
  partner(sockets[0], 1), transferred("sendmsg", sendmsg(sockets[1], &(struct msghdr){.msg_iov = out, .msg_iovlen = 3}, 0));
  partner(sockets[0], 0), transferred("recv", recv(sockets[1], into, BYTES, MSG_WAITALL));
  show("differs", memcmp(into, data, BYTES) != 0);
  memset(into, 0, BYTES);
  partner(sockets[0], 0), transferred("recvmsg", recvmsg(sockets[1], &(struct msghdr){.msg_iov = in, .msg_iovlen = 2}, MSG_WAITALL));
  show("differs", memcmp(into, data, BYTES) != 0);
  show("getrandom", getrandom(large, sizeof large / 4, 0));
  show("zeros", read(open("/dev/zero", O_RDONLY), large, sizeof large));

  // These are short with no signal too.
  fcntl(pipes[1], F_SETFL, O_NONBLOCK);
  show("nonblocking", write(pipes[1], data, BYTES));
  show("read", read(pipes[0], into, BYTES));
}

static void time_out(void) {
  int sockets[2], semaphore = semget(IPC_PRIVATE, 1, 0600), epoll = epoll_create(1);
  struct epoll_event event;
  struct timespec left = {7, 7};
  sigset_t none, awaited;
  aio_context_t context = 0;
  sigemptyset(&none);
  sigemptyset(&awaited);
  sigaddset(&awaited, SIGUSR2);
  socketpair(AF_UNIX, SOCK_STREAM, 0, sockets);
  setsockopt(sockets[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 40000}, sizeof(struct timeval));
  show("epoll_wait", epoll_wait(epoll, &event, 1, 40));
  show("epoll_pwait", epoll_pwait(epoll, &event, 1, 40, &none));
  show("poll", poll(NULL, 0, 40));
  show("select", select(0, NULL, NULL, NULL, &(struct timeval){0, 40000}));
  show("nanosleep", nanosleep(&BRIEF, &left));
  show("sigtimedwait", sigtimedwait(&awaited, NULL, &BRIEF));
  show("semtimedop", semtimedop(semaphore, &(struct sembuf){0, -1, 0}, 1, &BRIEF));
  show("timed recv", recv(sockets[0], &event, 1, 0));
  syscall(SYS_io_setup, 1, &context);
  show("io_getevents", syscall(SYS_io_getevents, context, 1, 1, &(struct io_event){0}, &BRIEF));
  if (fork() == 0) nanosleep(&BRIEF, NULL), _exit(semop(semaphore, &(struct sembuf){0, 1, 0}, 1));
  transferred("semop", semop(semaphore, &(struct sembuf){0, -1, 0}, 1));
  semctl(semaphore, 0, IPC_RMID);
  printf("left %ld %ld\n", left.tv_sec, left.tv_nsec);
}

static void on_alarm(int number) {}

// A handler still ends a call, also one that other signals have woken before.
static void interrupt(void) {
  int pipes[2];
  pipe(pipes);
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 40000}, {0, 40000}}, NULL);
  show("handled epoll_wait", epoll_wait(epoll_create(1), &(struct epoll_event){0}, 1, -1));
  show("handled write", write(pipes[1], data, BYTES));
  show("handled pause", pause());
  setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
}

static void *keep_busy(void *unused) {
  while (!is_over) usleep(100), getppid();
  return NULL;
}

void unrelated(void) {}

int main(int count, char **words) {
  const char *mode = count > 1 ? words[1] : "";
  if (!strcmp(mode, "exec")) execl(words[0], words[0], NULL);
  unrelated();
  pid_t self = getpid(), pest;
  pthread_t other;
  for (int index = 0; index < BYTES; index += 509) data[index] = index / 509;
  signal(SIGUSR1, SIG_IGN);
  if ((pest = fork()) == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (int round = 0; !kill(self, (int[]){SIGCHLD, SIGUSR1, SIGWINCH, SIGCONT}[round % 4]); round++) usleep(2000);
    _exit(0);
  }
  if (!strcmp(mode, "threads")) pthread_create(&other, NULL, keep_busy, NULL);
  transfer();
  time_out();
  interrupt();
  is_over = 1;
  kill(pest, SIGKILL);
}

// Has memory changed from 1 to 42 by something other than its own stores, and never loads that memory again.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <mqueue.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SMALL = 4096, LARGE = 1 << 20, WRITABLE = PROT_READ | PROT_WRITE };
static const int OLD = 1, NEW = 42;
static int far[4096], untouched;

// The test stops here. `*place` is 42 unless `expected` says otherwise.
void changed(const char *how, volatile int *place, int expected) { printf("%s\n", how); }

static int file_of(int value, long size) {
  int file = open("data", O_RDWR | O_CREAT | O_TRUNC, 0600);
  write(file, &value, sizeof value);
  ftruncate(file, size);
  return file;
}

static volatile int *seen(int *place) { return *(volatile int *)place == OLD ? place : NULL; }

static void mappings(long size) {
  volatile int *place = mmap(NULL, size, WRITABLE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  *place = OLD;
  if (fork() == 0) *place = NEW, _exit(0);
  wait(NULL), changed("a child", place, NEW), munmap((void *)place, size);

  int segment = shmget(IPC_PRIVATE, size, 0600);
  *(place = shmat(segment, NULL, 0)) = OLD;
  shmctl(segment, IPC_RMID, NULL);
  if (fork() == 0) *place = NEW, _exit(0);
  wait(NULL), changed("System V", place, NEW), shmdt((void *)place);

  for (int flags = MAP_SHARED; flags <= MAP_PRIVATE; flags++) {
    int file = file_of(OLD, size);
    place = seen(mmap(NULL, size, PROT_READ, flags, file, 0));
    pwrite(file, &NEW, sizeof NEW, 0), changed("pwrite", place, NEW), munmap((void *)place, size);
  }

  int file = file_of(OLD, size);
  place = seen(mmap(NULL, size, WRITABLE, MAP_SHARED, file, 0));
  ftruncate(file, 0), ftruncate(file, size), changed("truncation", place, 0), munmap((void *)place, size);

  place = seen(mmap(NULL, size, PROT_READ, MAP_PRIVATE, file_of(OLD, size), 0));
  system("printf '*' 1<>data"), changed("another program", place, NEW), munmap((void *)place, size);

  int *second = mmap(NULL, size, WRITABLE, MAP_SHARED, file = file_of(OLD, size), 0);
  place = seen(mmap(NULL, size, PROT_READ, MAP_SHARED, file, 0));
  *second = NEW;
  if (size == LARGE) getppid();
  changed("a second mapping", place, NEW), munmap((void *)place, size), munmap(second, size);
}

// No system call comes between the child's store and the stop.
static void spinning(void) {
  volatile int *place = mmap(NULL, SMALL, WRITABLE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), *flags = place + 16;
  if (fork() == 0) {
    while (!flags[0]) usleep(100);
    *place = NEW, flags[2] = 1, _exit(0);
  }
  *place = OLD, flags[0] = 1;
  while (!flags[2]) __builtin_ia32_pause();
  changed("a flag", place, NEW), wait(NULL);
}

static void private_memory(void) {
  volatile int *place = &far[3000];
  *place = OLD;
  if (vfork() == 0) *place = NEW, _exit(0);
  changed("vfork", place, NEW), wait(NULL);

  *place = OLD;
  pwrite(open("/proc/self/mem", O_RDWR), &NEW, sizeof NEW, (long)place), changed("mem", place, NEW);

  *place = OLD;
  if (process_vm_writev(getpid(), &(struct iovec){(void *)&NEW, 4}, 1, &(struct iovec){(void *)place, 4}, 1, 0) == 4) {
    changed("process_vm_writev", place, NEW);
  }

  // The buffer is behind a pointer in the argument.
  *place = OLD;
  struct ifconf interfaces = {sizeof(struct ifreq), {(char *)place}};
  if (!ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCGIFCONF, &interfaces) && interfaces.ifc_len) changed("ioctl", place, 'l' + 256 * 'o');

  char name[32];
  static int message[2048] = {[2000] = 42};
  sprintf(name, "/gtrace-test-%d", getpid());
  mqd_t queue = mq_open(name, O_RDWR | O_CREAT, 0600, &(struct mq_attr){.mq_maxmsg = 1, .mq_msgsize = sizeof message});
  mq_unlink(name);
  far[2000] = OLD;
  if (!mq_send(queue, (char *)message, sizeof message, 0)) mq_receive(queue, (char *)far, sizeof far, NULL), changed("a queue", &far[2000], NEW);

  place = mmap(NULL, SMALL, WRITABLE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  *place = OLD;
  madvise((void *)place, SMALL, MADV_DONTNEED), changed("madvise", place, 0);
}

static void requests(void) {
  volatile int *place = &far[1000];
  aio_context_t context = 0;
  struct iocb request = {.aio_fildes = file_of(NEW, 4), .aio_buf = (long)place, .aio_nbytes = 4}, *list = &request;
  *place = OLD;
  if (!syscall(SYS_io_setup, 1, &context) && syscall(SYS_io_submit, context, 1, &list) == 1) {
    syscall(SYS_io_getevents, context, 1, 1, &(struct io_event){0}, NULL), changed("AIO", place, NEW);
  }

  struct io_uring_params parameters = {0};
  int ring = syscall(SYS_io_uring_setup, 1, &parameters), ends[2];
  if (ring < 0) return;
  char *queues = mmap(NULL, SMALL, WRITABLE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
  struct io_uring_sqe *entry = mmap(NULL, SMALL, WRITABLE, MAP_SHARED, ring, IORING_OFF_SQES);
  pipe(ends);
  *place = OLD;
  *entry = (struct io_uring_sqe){.opcode = IORING_OP_READ, .fd = ends[0], .addr = (long)place, .len = 4};
  *(volatile int *)(queues + parameters.sq_off.tail) = 1;
  syscall(SYS_io_uring_enter, ring, 1, 0, 0, NULL, 0);
  write(ends[1], &NEW, sizeof NEW);
  while (!*(volatile int *)(queues + parameters.cq_off.tail)) __builtin_ia32_pause();
  changed("io_uring", place, NEW);
}

int main(void) {
  untouched = 7;  // @untouched
  mappings(SMALL);
  mappings(LARGE);
  spinning();
  private_memory();
  requests();
  return 0;  // @end
}

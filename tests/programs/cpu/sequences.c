// Threads add to a counter for each processor with no lock, in a restartable sequence.
#include <pthread.h>
#include <stdio.h>
#include <sys/rseq.h>

static long counts[4096];

static void *count(void *unused) {
  struct rseq *area = (struct rseq *)((char *)__builtin_thread_pointer() + __rseq_offset);
  for (int round = 0; round < 300; round++) {
    if (__rseq_size == 0) {
      __sync_fetch_and_add(counts, 1);
      continue;
    }
    __asm__ volatile(
        ".pushsection __rseq_cs, \"aw\"; .balign 32; 3: .quad 0, 1f, 2f - 1f, 4f; .popsection\n"
        "0: lea 3b(%%rip), %%rax; mov %%rax, 8(%0)\n"
        "1: mov 4(%0), %%ecx; mov (%1,%%rcx,8), %%rax; inc %%rax; mov %%rax, (%1,%%rcx,8)\n"
        "2: jmp 5f; .byte 0x0f, 0xb9, 0x3d; .long 0x53053053; 4: jmp 0b; 5:"
        :
        : "r"(area), "r"(counts)
        : "rax", "rcx", "memory");
  }
  return NULL;
}

int main(void) {
  pthread_t threads[3];
  long total = 0;
  for (int index = 0; index < 3; index++) pthread_create(&threads[index], NULL, count, NULL);
  for (int index = 0; index < 3; index++) pthread_join(threads[index], NULL);
  for (int index = 0; index < 4096; index++) total += counts[index];
  printf("%ld\n", total);
}

// Copies the variable TOKEN in many ways, and computes a few things from it and from COUNT.
#define _GNU_SOURCE
#include <fcntl.h>
#include <immintrin.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <wchar.h>

char early[64], bytes[64], moved[512], shuffled[16], labelled[96], shared[64], whole[4096], trickled[4096], piped[64];
char rested[64], disguised[48], *duplicate, *entry;
wchar_t wide[64];
unsigned long packed;
int length, same, count, sum;
volatile int handled;
double half;

__attribute__((constructor)) static void before_main(void) { strcpy(early, getenv("TOKEN")); }

__attribute__((noinline)) void copy_early(void) {
  for (int i = 0; early[i]; i++) ((volatile char *)bytes)[i] = early[i];
}

__attribute__((noinline, target("ssse3"))) void copy(const char *token, const char *digits) {
  length = strlen(token);
  for (int i = 0; i < length; i++) wide[i] = token[i];
  for (int i = 0; i < 8; i++) packed = packed << 8 | (unsigned char)token[7 - i];
  for (int i = 0; i < length; i++) sum = 31 * sum + token[i];
  char staged[512] = "head:", *to = moved, *from = staged;
  unsigned long size = sizeof staged;
  memcpy(staged + 5, token, length);
  asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
  __m128i rotation = _mm_setr_epi8(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 0);
  _mm_storeu_si128((__m128i *)shuffled, _mm_shuffle_epi8(_mm_loadu_si128((const __m128i *)token), rotation));
  __m128i text = _mm_loadu_si128((const __m128i *)token), equals = _mm_set1_epi8('=');
  _mm_storeu_si128((__m128i *)disguised, _mm_xor_si128(text, equals));
  _mm_storeu_si128((__m128i *)disguised + 1, _mm_add_epi8(text, equals));
  same = !strcmp(token, moved + 5);
  count = atoi(digits);
  half = count / 2.0;
}

static void handle(int number) { handled = number; }

static void *work(void *token) { return strcpy(shared, token); }

// A signal comes while a vector register and a preserved one hold the token.
static void interrupted(const char *token, char *out) {
  long call = 62, pid = getpid();
  asm volatile("movdqu (%3), %%xmm7; mov 16(%3), %%r12; syscall; movdqu %%xmm7, (%4); mov %%r12, 16(%4)"
               : "+a"(call)
               : "D"(pid), "S"(SIGUSR1), "r"(token), "r"(out)
               : "xmm7", "r12", "rcx", "r11", "memory");
}

// The kernel's own code saves and restores a register that holds the token.
__attribute__((noinline)) static void ask_the_time(const char *token) {
  register unsigned long held asm("r12") = *(const unsigned long *)token, also asm("rbx") = held;
  struct timespec now;
  asm volatile("" : "+r"(held), "+r"(also));
  clock_gettime(CLOCK_MONOTONIC, &now);
  asm volatile("" : "+r"(held), "+r"(also));
  *(unsigned long *)(disguised + 32) = held & also;
}

int main(int argc, char **argv) {
  copy_early();
  setenv("ANOTHER", "plain", 1);
  char *token = getenv("TOKEN"), restored[32] = "";
  entry = token - strlen("TOKEN=");
  duplicate = strdup(token);
  copy(token, getenv("COUNT"));
  snprintf(labelled, sizeof labelled, "<%s>", token);
  signal(SIGUSR1, handle);
  interrupted(token, restored);
  ask_the_time(token);
  pthread_t thread;
  pthread_create(&thread, 0, work, token);
  pthread_join(thread, 0);

  int file = open("/proc/self/environ", O_RDONLY), ends[2];
  int size = read(file, whole, sizeof whole);
  for (int i = 0; i < size && i < 256; i++) pread(file, trickled + i, 1, i);
  pipe(ends);
  write(ends[1], token, length);
  read(ends[0], piped, length);

  // It lasts for more than one frame of the trace, with the token at rest in a register.
  asm volatile("movdqu (%0), %%xmm15" : : "r"(token) : "xmm15");
  for (volatile int i = 0; i < (argc > 1 ? 600000 : 0); i++) {}
  asm volatile("movdqu %%xmm15, (%0)" : : "r"(rested) : "memory");
  printf("%d %d %d %d %g\n", length, same, count, sum, half);
  return 0;  // @end
}

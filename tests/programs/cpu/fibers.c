// Fibers that switch in the way that a macro names, on stacks below and above that of main.
#include <alloca.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

enum { STACK_BYTES = 1 << 15, FIBERS = 3 };
struct context {
  void *pointer;
  jmp_buf buffer;
  ucontext_t whole;
};
static struct context home, fibers[FIBERS];
static int current;
static void body(void);

#if defined(BY_RETURN) || defined(BY_JUMP)
void swap(void **from, void *to), trampoline(void);
__asm__(".text\n.type swap, @function\nswap: push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi); mov %rsi, %rsp\npop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
#ifdef BY_RETURN
        "ret\n"
#else
        "pop %r8; jmp *%r8\n"
#endif
        ".size swap, . - swap\n.type trampoline, @function\ntrampoline: push $0; jmp *%rbx\n.size trampoline, . - trampoline");
#define SWITCH(from, to) swap(&(from)->pointer, (to)->pointer)

static void make(struct context *fiber, char *stack) {
  void **top = (void **)(stack + STACK_BYTES);
#ifdef BY_RETURN
  *--top = NULL, *--top = body;
#else
  *--top = trampoline;
#endif
  *--top = NULL, *--top = body;
  fiber->pointer = top - 4;
}
#elif defined(BY_INLINE)
// A fiber goes on in the middle of the function that it stopped in, or is started by a call on its stack.
static char *tops[FIBERS];
#define SWITCH(from, to) swap(from, to)

__attribute__((noinline)) static void swap(struct context *from, struct context *to) {
  if (__builtin_setjmp((void **)from->buffer)) return;
  void jump(void **);
  if (to->pointer || to == &home) jump((void **)to->buffer);
  to->pointer = to;
  __asm__ volatile("mov %0, %%rsp; call *%1" : : "r"(tops[to - fibers]), "r"(body));
}

__attribute__((noinline)) void jump(void **buffer) { __builtin_longjmp(buffer, 1); }
static void make(struct context *fiber, char *stack) { tops[fiber - fibers] = stack + STACK_BYTES; }
#elif defined(BY_LONGJMP)
// A signal's handler on the new stack notes its place and returns, and the fiber starts by a jump back into it.
#define SWITCH(from, to) if (!_setjmp((from)->buffer)) _longjmp((to)->buffer, 1)
static struct context *made;

static void on_signal(int number) {
  if (_setjmp(made->buffer)) body();
}

static void make(struct context *fiber, char *stack) {
  made = fiber;
  sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = STACK_BYTES}, NULL);
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, NULL);
  raise(SIGUSR1);
}
#else
#define SWITCH(from, to) swapcontext(&(from)->whole, &(to)->whole)

static void make(struct context *fiber, char *stack) {
  getcontext(&fiber->whole);
  fiber->whole.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_BYTES};
  makecontext(&fiber->whole, body, 0);
}
#endif

__attribute__((noinline)) void look(int seen) { __asm__ volatile("" : : "r"(seen) : "memory"); }

// Goes to the next fiber, or from the last one to main, at a depth of its own.
__attribute__((noinline)) static void yield(int depth, int token) {
  volatile int kept = token + depth;
  int self = current;
  if (depth > 0) {
    yield(depth - 1, token);
  } else {
    struct context *next = ++current < FIBERS ? &fibers[current] : &home;
    SWITCH(&fibers[self], next);
  }
  look(kept);
  kept = 0;
}

static void body(void) {
  for (volatile int kept = 100 * (current + 1);; kept++) look(kept), yield(current, 10 * kept);
}

__attribute__((noinline)) static void resume(int round) {
  volatile int kept = -round;
  current = 0;
  SWITCH(&home, &fibers[0]);
  look(kept);
  kept = 0;
}

int main(void) {
  static _Alignas(16) char low[STACK_BYTES];
  _Alignas(16) char high[STACK_BYTES];
  char *stacks[FIBERS] = {high, low, malloc(STACK_BYTES)};
  for (int index = 0; index < FIBERS; index++) make(&fibers[index], stacks[index]);
  for (volatile int kept = 0; kept < 12; kept++) {
    char scratch[16 + kept];
    look(scratch[kept] = kept);
    resume(kept);  // @resume
    look(kept);    // @home
  }
}

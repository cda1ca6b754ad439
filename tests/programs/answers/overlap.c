// Two threads count until each has seen the other's count. With an argument they hold a lock for that.
#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int is_locked, counts[2];

static void *count(void *own) {
  for (int seen = 0; !seen;) {
    if (is_locked) pthread_mutex_lock(&lock);
    ++*(int *)own;  // @count
    seen = counts[0] && counts[1];
    if (is_locked) pthread_mutex_unlock(&lock);
  }
  return own;
}

int main(int argc, char **argv) {
  pthread_t threads[2];
  is_locked = argc > 1 && argv;
  for (int index = 0; index < 2; index++) pthread_create(&threads[index], 0, count, &counts[index]);
  for (int index = 0; index < 2; index++) pthread_join(threads[index], 0);
}

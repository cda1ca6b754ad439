// Maps a private file before main and again in it, and reads one byte of each mapping.
#include <fcntl.h>
#include <sys/mman.h>

char *early, *late, *blank;

static char *map(void) { return mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE, open("private.txt", O_RDONLY), 0); }

__attribute__((constructor)) static void before_main(void) { early = map(); }

int main(void) {
  late = map();
  blank = mmap(0, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  int sum = early[0] + late[1];
  return !sum;  // @end
}

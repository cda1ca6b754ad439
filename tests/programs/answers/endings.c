// Works for a while, and then ends in the way that its argument names. A second argument adds to its last result.
#include <assert.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

unsigned state = 1;

int main(int count, char **arguments) {
  const char *way = arguments[1];
  for (int rounds = strcmp(way, "long") ? 10 : 300000; rounds > 0; rounds--) state = state * 1103515245 + 12345;
  if (count > 2) state += atoi(arguments[2]);
  if (!strcmp(way, "assert")) assert(state == 0);  // @assert
  if (!strcmp(way, "divide")) state = count / (count - 2);  // @divide
  if (!strcmp(way, "kill")) raise(SIGKILL);
  if (!strcmp(way, "shell")) _Exit(system("exit $STATUS") >> 8);
  printf("%u\n", state);
  return 0;
}

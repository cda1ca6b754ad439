// Grows an array that is large enough for the C library to move by remapping its pages.
#include <stdlib.h>

int main(void) {
  int *numbers = malloc(200000);
  numbers[7] = 41;  // @stored
  numbers = realloc(numbers, 4000000);
  int value = numbers[7];
  return value - 41;  // @loaded
}

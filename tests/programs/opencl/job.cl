// Kernels of a long job. `x` holds 0, 1, 2 and so on.
#define ID get_global_id(0)
#define KERNEL(name) kernel void name(global float *y, global const float *x)

KERNEL(fill) { y[ID] = x[ID]; }

KERNEL(grow) {
  y[ID] = 0.5f * y[ID] + x[ID];  // @grow
}

KERNEL(mask) { y[ID] = ID % 2 ? -INFINITY : 0; }

// It leaves the odd elements as they are.
KERNEL(evens) { y[ID & ~1] = x[ID & ~1] * x[1] + 1; }

KERNEL(divide) {
  float distance = x[ID] - 1234;
  y[ID] = distance / distance;  // @divide
}

// Element 1234 falls by 1, and turns NaN once it is below 0.
KERNEL(shrink) { y[ID] += 0 * sqrt(y[ID]) - (ID == 1234); }

KERNEL(invert) { y[ID] = 1 / (x[ID] - 77); }

// Each integer that it stores has the bits of a NaN.
kernel void negative(global int *y, global const float *x) {
  y[ID] = -1 - (int)ID;  // @negative
}

// Its work-groups see each other's counts.
kernel void count(global int *y, global const float *x) { y[1 + atomic_inc(y) % 2] = 5; }

KERNEL(reverse) {
  y[get_global_size(0) - 1 - ID] = x[ID];  // @reverse
}

kernel void endless(global int *y, global const float *x) {
  for (int round = 0; round < 20000; round++) y[ID] += y[ID] >> 3;
}

// One work-item, late in the range, stores far outside the array.
KERNEL(stray) {
  size_t place = ID == get_global_size(0) - 1000 ? 1ul << 44 : ID;
  y[place] = x[ID] * x[ID] + 1;  // @stray
}

// Bugs of OpenCL kernels. A line that ends in @NAME is where the kernel NAME goes wrong.
kernel void past_the_end(global float *in, global float *out, int mended) {
  int i = get_global_id(0);
  if (i < 31 || !mended) out[i] = in[i + 1] - in[i];  // @past_the_end
}

kernel void local_race(global float *in, global float *out, int mended) {
  local float staged[16];
  int i = get_local_id(0);
  staged[i] = in[get_global_id(0)];  // @local_race
  if (mended) barrier(CLK_LOCAL_MEM_FENCE);
  out[get_global_id(0)] = staged[15 - i];
}

kernel void global_race(global float *in, global float *out, int mended) {
  if (get_local_id(0) == 0) out[mended ? get_group_id(0) : 0] = in[get_global_id(0)];  // @global_race
}

kernel void unset_private(global float *in, global float *out, int mended) {
  float sums[2];
  sums[0] = 0;
  if (mended) sums[1] = 0;
  for (int i = 0; i < 4; i++) sums[i % 2] += in[i];  // @unset_private
  out[get_global_id(0)] = sums[0] - sums[1];
}

kernel void past_local(global float *in, global float *out, int mended) {
  local float staged[16];
  staged[get_local_id(0) + !mended] = in[0];  // @past_local
  barrier(CLK_LOCAL_MEM_FENCE);
  out[get_global_id(0)] = staged[3];
}

kernel void log_of_zero(global float *in, global float *out, int mended) {
  float p = in[get_global_id(0)] / 496;
  out[get_global_id(0)] = mended && p == 0 ? 0 : p * log(p);  // @log_of_zero
}

kernel void early_return(global float *in, global float *out, int mended) {
  int i = get_global_id(0);
  if (get_local_id(0) >= 12 && !mended) return;
  float value = in[i];
  barrier(CLK_GLOBAL_MEM_FENCE);  // @early_return
  out[i] = value;
}

kernel void root_past_the_end(global float *in, global float *out, int mended) {
  int i = get_global_id(0);
  float next = in[mended ? min(i + 1, 31) : i + 1];  // @root_past_the_end
  out[i] = sqrt(fmin(fabs(next), 1) - (i == 31 && !mended ? 2 : 0));
}

// No bugs. The atomic's result is 0 if `in` starts with 0.0, and 1 if it starts with 1.0.
#define TICKET (atomic_inc((global int *)in) >> 29)

kernel void chooses_a_buffer(global float *in, global float *out, int mended) {
  global float *both[] = {in, out};
  if (get_global_id(0) == 0) both[TICKET][2] = 7;  // @chooses_a_buffer
}

kernel void publishes(global float *in, volatile global int *out, int mended) {
  if (get_global_id(0) == 0) *out = TICKET;  // @publishes
}

kernel void prints(global float *in, global float *out, int mended) {
  if (get_global_id(0) == 0) printf("%d\n", TICKET);  // @prints
}

kernel void widened(global float *in, global float *out, int mended) {
  float root = sqrt(in[get_global_id(0)] - 1);  // @root
  double wide = root;
  float narrow = wide;
  out[get_global_id(0)] = narrow;  // @narrow
}

kernel void resets_a_ticket(global int *tickets, global float *out, int mended) {
  if (get_local_id(0) != 0) return;
  int ticket = atomic_inc(tickets);
  if (!mended || ticket == get_num_groups(0) - 1) *tickets = 0;
}

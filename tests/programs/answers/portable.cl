// Kernels that work on a CPU, and need not on a GPU. A line that ends in @NAME is where the kernel NAME goes wrong.
kernel void local_fence(global float *in, global float *out, int mended) {
  int i = get_global_id(0);
  out[i] = in[i];  // @local_fence
  if (mended) barrier(CLK_GLOBAL_MEM_FENCE);
  barrier(CLK_LOCAL_MEM_FENCE);
  in[i ^ 1] = out[i ^ 2];
}

kernel void global_fence(global float *in, global float *out, int mended) {
  local float staged[16];
  staged[get_local_id(0)] = in[get_global_id(0)];  // @global_fence
  if (mended) barrier(CLK_LOCAL_MEM_FENCE);
  barrier(CLK_GLOBAL_MEM_FENCE);
  out[get_global_id(0)] = staged[15 - get_local_id(0)];
}

float element(const float *array, int index) {
  return array[index];  // @past_private
}

kernel void past_private(global float *in, global float *out, int mended) {
  float first[4] = {1, 2, 3, 4}, second[4] = {5, 6, 7, 8};
  int i = get_local_id(0);
  out[get_global_id(0)] = element(first, i % (mended ? 4 : 5)) + second[i % 4];
}

kernel void before_local(global float *in, global float *out, int mended) {
  local float first[16], second[16];
  int i = get_local_id(0);
  first[i] = second[i] = in[i];
  barrier(CLK_LOCAL_MEM_FENCE);
  out[get_global_id(0)] = first[i] + second[mended ? i : i - 1];  // @before_local
}

// The host makes `in` read-only and `out` write-only for the kernels whose names end in `only`.
kernel void writes_read_only(global float *in, global float *out, int mended) {
  int i = get_global_id(0);
  if (!mended) in[i] = 1;  // @writes_read_only
  out[i] = in[i];
}

kernel void reads_write_only(global float *in, global float *out, int mended) {
  int i = get_global_id(0);
  out[i] = in[i];
  if (!mended) out[i] += 1;  // @reads_write_only
}

// This one is correct: a load has its value before the barrier, and one pointer may lead to either of two arrays.
kernel void in_place(global float *in, global float *out, int mended) {
  local float first[16], second[32];
  int i = get_local_id(0);
  local float *chosen = i % 2 ? first : second + 16;
  chosen[i] = in[get_global_id(0)];
  barrier(CLK_LOCAL_MEM_FENCE);
  in[get_global_id(0) ^ 1] = chosen[i];
}

// So is this one, though the compiler loads the whole vector to set a part of it.
kernel void fills_write_only_by_elements(global float *in, global float4 *out, int mended) {
  int i = get_global_id(0);
  if (i >= 8) return;
  out[i].x = in[i];
  out[i].zy = in[i];
  out[i].w = 3;
  out[i][i % 4] = 4;
}

// And this one, which computes with values that nothing has written and then drops them.
kernel void drops_unwritten_elements(global float *in, global float *out, int mended) {
  local float next[17];
  int i = get_local_id(0);
  float4 half_set;
  half_set.xy = in[i];
  next[i] = (half_set * 2).y;
  barrier(CLK_LOCAL_MEM_FENCE);
  out[get_global_id(0)] = select(next[i + 1], 0.f, i == 15);
}

kernel void keeps_unwritten_element(global float *in, global float *out, int mended) {
  float4 half_set;
  if (mended) half_set = 0;
  half_set.xy = in[0];  // @keeps_unwritten_element
  out[get_global_id(0)] = (half_set * 2).z;
}

kernel void past_member(global float *in, global float *out, int mended) {
  struct { float weights[3], bias; } layer = {{1, 2, 3}, 4};
  int i = get_global_id(0);
  out[i] = layer.weights[i % (mended ? 3 : 4)] + layer.bias;  // @past_member
}

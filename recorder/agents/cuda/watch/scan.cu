// The kernel that sums up tensors just after an operation, in that operation's stream. `remake` turns it into scan.ptx.
// The structures are those of jobs.rs and scanner.rs.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

const u32 THREADS = 256, RESULTS = 1 << 16, COPIES = 32, COPY_BYTES = 1 << 16, MOST_JOBS = 48;
const u64 SIGN = 1ull << 63;

enum Class : u8 { FLOAT, FLOAT_WITHOUT_INFINITY, SIGNED, UNSIGNED, OPAQUE };
// What to do with a tensor. A SOURCE is searched only if an AFTER has a NaN.
enum Role : u8 { AFTER, BEFORE, BEFORE_WITH_COPY, SOURCE };

// A tensor, as rows of adjacent elements.
struct Job {
  u64 address, row_bytes;
  // For floats, the magnitude that divides numbers from NaNs.
  u64 limit;
  u64 strides[3];
  u32 lengths[3];
  // The blocks before this one belong to earlier jobs.
  u32 first_block, blocks, tensor;
  u8 element_bytes, is_vectors;
  Class type;
  Role role;
};

// Zero is the neutral value of each field. A mark is the complement of: an address, its sign and its oddness.
struct Sums {
  u64 hash, greatest, least;
  u64 counts[2], marks[2];
  u64 unused;
};

struct __align__(16) Result {
  // One more than its ticket.
  u64 sequence;
  u32 operation, tensor;
  Sums sums;
  u64 source_marks[2];
  u32 source_tensors[2];
  u32 role, is_traced;
  u64 copy_ticket;
  // Of all the words before it. The host takes a result once this matches, which costs far less than a fence.
  u64 checksum;
};

// The memory of one stream's scans, which run one at a time.
struct Area {
  u64 finished_blocks, unused[7];
  Sums sums[MOST_JOBS];
};

struct Tickets {
  u64 results, copies;
};

template <int JOBS>
struct Table {
  Area *area;
  Tickets *tickets;
  Result *results;
  u8 *copies;
  u32 operation, count, is_traced, traces_infinities;
  Job jobs[JOBS];
};

__device__ __forceinline__ u64 mark_of(u64 address, bool is_negative, bool is_odd) {
  return ~(address << 2 | is_negative << 1 | is_odd);
}

__device__ __forceinline__ void add_element(Sums &sums, const Job &job, u64 bits, u64 address) {
  u32 spare = 64 - 8 * job.element_bytes;
  if (job.type == SIGNED || job.type == UNSIGNED) {
    u64 ordered = (job.type == SIGNED ? (long long)(bits << spare) >> spare : bits) ^ SIGN;
    sums.greatest = max(sums.greatest, ordered);
    sums.least = max(sums.least, ~ordered);
  } else if (job.type != OPAQUE) {
    u64 all_ones = ~SIGN >> spare, magnitude = bits & all_ones;
    bool is_negative = bits != magnitude;
    if (magnitude > job.limit) {
      // Arithmetic sets the quiet bit alone, or every bit but the sign. Widening adds zeros to those.
      u64 quiet = job.limit | job.limit >> 1;
      bool is_odd = job.element_bytes > 1 && magnitude != quiet && (job.element_bytes > 2 ? bits | (bits - 1) : bits) != all_ones;
      sums.counts[0]++;
      sums.marks[0] = max(sums.marks[0], mark_of(address, is_negative, is_odd));
    } else if (magnitude == job.limit && job.type == FLOAT) {
      sums.counts[1]++;
      sums.marks[1] = max(sums.marks[1], mark_of(address, is_negative, false));
    } else {
      sums.greatest = max(sums.greatest, magnitude);
    }
  }
}

__device__ __forceinline__ u64 load_element(const Job &job, u64 address) {
  switch (job.element_bytes) {
    case 1: return *(const u8 *)address;
    case 2: return *(const u16 *)address;
    case 4: return *(const u32 *)address;
    default: return *(const u64 *)address;
  }
}

// A hash of two words and their place, of which sums are taken.
__device__ __forceinline__ u64 hash_of(u32 low, u32 high, u32 place) {
  return (u64)(low + place * 0x9e3779b1u + 0x7f4a7c15u) * (high + place * 0x85ebca6bu + 0xc2b2ae35u);
}

__device__ __forceinline__ void add_vector(Sums &sums, const Job &job, uint4 words, u64 address, u32 place) {
  sums.hash += hash_of(words.x, words.y, 2 * place) + hash_of(words.z, words.w, 2 * place + 1);
  if (job.type == OPAQUE) return;
  if (job.type == FLOAT && (job.element_bytes == 2 || job.element_bytes == 4)) {
    // Shifted left past the sign, the words compare as the magnitudes of their upper elements do.
    u32 largest = max(max(words.x << 1, words.y << 1), max(words.z << 1, words.w << 1)) >> 1;
    if (job.element_bytes == 2) {
      largest = max(largest >> 16, max(max(words.x << 17, words.y << 17), max(words.z << 17, words.w << 17)) >> 17);
    }
    if (largest < (u32)job.limit) {
      sums.greatest = max((u32)sums.greatest, largest);
      return;
    }
  }
  u64 low = (u64)words.y << 32 | words.x, high = (u64)words.w << 32 | words.z;
  u64 mask = ~0ull >> (64 - 8 * job.element_bytes);
#pragma unroll 1
  for (u32 offset = 0; offset < 16; offset += job.element_bytes) {
    add_element(sums, job, (offset < 8 ? low : high) >> 8 * (offset & 7) & mask, address + offset);
  }
}

// A unit is a vector of 16 bytes, or an element where the rows are not aligned to that.
__device__ __forceinline__ u32 unit_shift(const Job &job) { return job.is_vectors ? 4 : 31 - __clz(job.element_bytes); }

__device__ __forceinline__ u64 units_of(const Job &job) {
  return (job.row_bytes >> unit_shift(job)) * job.lengths[0] * job.lengths[1] * job.lengths[2];
}

__device__ __forceinline__ u64 address_of(const Job &job, u64 unit) {
  u32 shift = unit_shift(job);
  if (job.lengths[0] == 1) return job.address + (unit << shift);
  u64 in_row = job.row_bytes >> shift, row = unit / in_row, plane = row / job.lengths[0], box = plane / job.lengths[1];
  return job.address + ((unit - row * in_row) << shift) + (row - plane * job.lengths[0]) * job.strides[0] +
         (plane - box * job.lengths[1]) * job.strides[1] + box * job.strides[2];
}

// Adds every `step`th unit from `unit` up to `end`. Units are counted from the tensor's end, which was most likely
// written last and so is still in the cache.
__device__ __forceinline__ void add_units(Sums &sums, const Job &job, u64 unit, u64 end, u64 step) {
  u64 last = units_of(job) - 1;
  if (job.is_vectors && job.lengths[0] == 1) {
    const uint4 *vectors = (const uint4 *)job.address;
    for (; unit + 3 * step < end; unit += 4 * step) {
      uint4 loaded[4];
      u64 place = last - unit;
#pragma unroll
      for (int i = 0; i < 4; i++) loaded[i] = __ldcg(vectors + place - i * step);
#pragma unroll
      for (int i = 0; i < 4; i++) add_vector(sums, job, loaded[i], (u64)(vectors + place - i * step), place - i * step);
    }
  }
#pragma unroll 1
  for (; unit < end; unit += step) {
    u64 place = last - unit, address = address_of(job, place);
    if (job.is_vectors) {
      add_vector(sums, job, __ldcg((const uint4 *)address), address, place);
    } else {
      u64 bits = load_element(job, address);
      sums.hash += hash_of(bits, bits >> 32, place);
      add_element(sums, job, bits, address);
    }
  }
}

// Adds the elements after the last whole vector of a tensor with one row.
__device__ __forceinline__ void add_tail(Sums &sums, const Job &job) {
  u64 offset = (job.row_bytes & ~15ull) + threadIdx.x * job.element_bytes;
  if (job.is_vectors && offset < job.row_bytes) {
    u64 bits = load_element(job, job.address + offset);
    sums.hash += hash_of(bits, bits >> 32, ~threadIdx.x);
    add_element(sums, job, bits, job.address + offset);
  }
}

__device__ __forceinline__ void merge(Sums *into, const Sums &sums) {
  atomicAdd(&into->hash, sums.hash);
  atomicMax(&into->greatest, sums.greatest);
  if (sums.least) atomicMax(&into->least, sums.least);
#pragma unroll
  for (int kind = 0; kind < 2; kind++) {
    if (sums.counts[kind]) atomicAdd(&into->counts[kind], sums.counts[kind]), atomicMax(&into->marks[kind], sums.marks[kind]);
  }
}

// Adds the sums of a warp's lanes to the block's.
__device__ __forceinline__ void merge_warp(Sums *block, Sums sums) {
  bool has_rare = __any_sync(~0u, sums.least | sums.counts[0] | sums.counts[1] ? 1 : 0);
#pragma unroll 1
  for (int distance = 16; distance; distance /= 2) {
    sums.hash += __shfl_xor_sync(~0u, sums.hash, distance);
    sums.greatest = max(sums.greatest, __shfl_xor_sync(~0u, sums.greatest, distance));
    if (!has_rare) continue;
    sums.least = max(sums.least, __shfl_xor_sync(~0u, sums.least, distance));
#pragma unroll
    for (int kind = 0; kind < 2; kind++) {
      sums.counts[kind] += __shfl_xor_sync(~0u, sums.counts[kind], distance);
      sums.marks[kind] = max(sums.marks[kind], __shfl_xor_sync(~0u, sums.marks[kind], distance));
    }
  }
  if (threadIdx.x % 32 == 0) merge(block, sums);
}

// One block searches an input for a NaN (kind 0) or an infinity (1), and stops soon after it finds one.
__device__ __noinline__ void search(Job job, int kind, u64 *mark) {
  const u64 STRETCH = 16 * THREADS;
  Sums sums = {};
  add_tail(sums, job);
  u64 units = units_of(job);
  for (u64 start = 0; start < units && !__syncthreads_or((kind ? sums.marks[1] : sums.marks[0]) != 0); start += STRETCH) {
    add_units(sums, job, start + threadIdx.x, min(units, start + STRETCH), THREADS);
  }
  u64 found = kind ? sums.marks[1] : sums.marks[0];
  if (found) atomicMax(mark, found);
  __syncthreads();
}

// Copies small inputs to the host, and searches the inputs for the anomalies that the outputs have.
template <int JOBS>
__device__ __forceinline__ void visit_inputs(const Table<JOBS> &table, bool seeks_nan, bool seeks_infinity,
                                             const u64 *copy_tickets, u64 *source_marks, u32 *source_tensors) {
#pragma unroll 1
  for (u32 index = 0; index < table.count; index++) {
    Role role = table.jobs[index].role;
    if (role == BEFORE_WITH_COPY) {
      const u32 *from = (const u32 *)table.jobs[index].address;
      u32 *to = (u32 *)(table.copies + copy_tickets[index] % COPIES * COPY_BYTES);
      for (u32 word = threadIdx.x; word < table.jobs[index].row_bytes / 4; word += THREADS) to[word] = from[word];
      __threadfence_system();
    }
#pragma unroll 1
    for (int kind = 0; kind < 2 && role == SOURCE; kind++) {
      if (!(kind ? seeks_infinity : seeks_nan) || source_marks[kind]) continue;
      __syncthreads();
      if (threadIdx.x == 0) source_tensors[kind] = table.jobs[index].tensor;
      search(table.jobs[index], kind, &source_marks[kind]);
    }
  }
  __syncthreads();
}

__device__ __forceinline__ void write_result(Result *place, Result result) {
  u64 words[sizeof(Result) / 8];
  memcpy(words, &result, sizeof result);
#pragma unroll
  for (int i = 0; i < 15; i++) words[15] = (words[15] << 23 | words[15] >> 41) * 0x9e3779b97f4a7c15ull + words[i];
#pragma unroll
  for (int i = 0; i < 8; i++) ((ulonglong2 *)place)[i] = make_ulonglong2(words[2 * i], words[2 * i + 1]);
}

// The last block to finish traces anomalies to the inputs, and hands the sums to the host.
template <int JOBS>
__device__ __forceinline__ void publish(const Table<JOBS> &table) {
  __shared__ u64 source_marks[2], copy_tickets[JOBS];
  __shared__ u32 source_tensors[2];
  u32 own = threadIdx.x;
  Role role = own < table.count ? table.jobs[own].role : SOURCE;
  Sums sums = {};
  u64 ticket = 0;
  if (role != SOURCE) {
    u64 *fields = (u64 *)&table.area->sums[own];
    sums = {atomicExch(fields, 0), atomicExch(fields + 1, 0), atomicExch(fields + 2, 0),
            {atomicExch(fields + 3, 0), atomicExch(fields + 4, 0)}, {atomicExch(fields + 5, 0), atomicExch(fields + 6, 0)}};
    ticket = atomicAdd(&table.tickets->results, 1);
    copy_tickets[own] = role == BEFORE_WITH_COPY ? atomicAdd(&table.tickets->copies, 1) : 0;
  }
  if (own < 2) source_marks[own] = source_tensors[own] = 0;
  if (own == 0) table.area->finished_blocks = 0;
  bool seeks_nan = __syncthreads_or(sums.counts[0] != 0);
  bool seeks_infinity = __syncthreads_or(sums.counts[1] != 0 && table.traces_infinities);
  if (__syncthreads_or(role == BEFORE_WITH_COPY) || seeks_nan || seeks_infinity) {
    visit_inputs(table, seeks_nan, seeks_infinity, copy_tickets, source_marks, source_tensors);
  }
  if (role == SOURCE) return;
  write_result(table.results + ticket % RESULTS,
               {ticket + 1, table.operation, table.jobs[own].tensor, sums, {source_marks[0], source_marks[1]},
                {source_tensors[0], source_tensors[1]}, role, table.is_traced, copy_tickets[own], 0});
}

template <int JOBS>
__device__ __forceinline__ void scan(const Table<JOBS> &table) {
  __shared__ Sums block;
  __shared__ bool is_last;
  u32 index = 0;
  while (blockIdx.x >= table.jobs[index].first_block + table.jobs[index].blocks) index++;
  Job job = table.jobs[index];
  if (threadIdx.x == 0) block = {};
  __syncthreads();
  Sums sums = {};
  u64 own_block = blockIdx.x - job.first_block;
  add_units(sums, job, own_block * THREADS + threadIdx.x, units_of(job), (u64)job.blocks * THREADS);
  if (own_block == 0) add_tail(sums, job);
  merge_warp(&block, sums);
  __syncthreads();
  if (threadIdx.x == 0) {
    merge(&table.area->sums[index], block);
    __threadfence();
    is_last = atomicAdd(&table.area->finished_blocks, 1) == gridDim.x - 1;
    __threadfence();
  }
  __syncthreads();
  if (is_last) publish(table);
}

static_assert(sizeof(Job) == 80 && sizeof(Result) == 128 && sizeof(Table<MOST_JOBS>) <= 4096, "jobs.rs must agree");

// A launch copies its whole table, so most use the small one.
extern "C" __global__ void __launch_bounds__(THREADS, 3) gtrace_scan_few(const __grid_constant__ Table<6> table) { scan(table); }
extern "C" __global__ void __launch_bounds__(THREADS, 3) gtrace_scan_many(const __grid_constant__ Table<MOST_JOBS> table) { scan(table); }

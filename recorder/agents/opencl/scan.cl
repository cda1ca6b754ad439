// Finds the NaNs and infinities that a launch has put in an array. The same kernel runs before and after the launch.
// The agent defines TILE, and the places in a slot that layout.rs describes.
//
// `before` has a word for each tile of elements, which says whether the tile held such values before the launch. Then it
// has two bits for each element, which are written only for those tiles.

#define IS_NAN 1u
#define IS_INFINITE 2u
#define PER_WORD 16u

void finish(volatile global uint *slot, ulong address) {
  mem_fence(CLK_GLOBAL_MEM_FENCE);
  if (atomic_inc(slot + ENDED) + 1 == get_global_size(0)) {
    slot[ADDRESS] = (uint)address;
    slot[ADDRESS + 1] = (uint)(address >> 32);
    mem_fence(CLK_GLOBAL_MEM_FENCE);
    atomic_xchg(slot + IS_DONE, 1u);
  }
}

void report(volatile global uint *place, uint count, uint first) {
  if (count == 0) return;
  atomic_add(place, count);
  atomic_max(place + 1, ~first);
}

#define SCAN(name, Bits, EXPONENT, MANTISSA) \
  kernel void name(global const Bits *data, global uint *before, global uint *log, uint count, uint place, uint is_after) { \
    uint tiles = (count - 1) / TILE + 1, each = (tiles - 1) / get_global_size(0) + 1, id = get_global_id(0); \
    uint nans = 0, first_nan = ~0u, infinities = 0, first_infinity = ~0u, kept_nans = 0; \
    for (uint tile = id * each; tile < min(tiles, (id + 1) * each); tile++) { \
      global const Bits *elements = data + (size_t)tile * TILE; \
      uint length = min(count - tile * TILE, (uint)TILE); \
      bool has_any = true; \
      if (length == TILE) { \
        Bits##16 exponents = 0; \
        for (uint i = 0; i < TILE / 16; i++) exponents = max(exponents, vload16(i, elements) & (Bits##16)(EXPONENT)); \
        has_any = any(exponents == (Bits##16)(EXPONENT)); \
      } \
      if (!is_after) before[tile] = has_any; \
      global uint *words = before + tiles + (size_t)tile * (TILE / PER_WORD); \
      for (uint start = 0; has_any && start < length; start += PER_WORD) { \
        uint kinds = 0, old = is_after && before[tile] ? words[start / PER_WORD] : 0; \
        for (uint i = 0; i < min(PER_WORD, length - start); i++) { \
          Bits bits = elements[start + i]; \
          uint kind = (bits & EXPONENT) != EXPONENT ? 0 : bits & MANTISSA ? IS_NAN : IS_INFINITE; \
          kinds |= kind << 2 * i; \
          kept_nans |= kind & old >> 2 * i & IS_NAN; \
          if (kind == (old >> 2 * i & 3)) continue; \
          if (kind == IS_NAN) nans++, first_nan = min(first_nan, tile * TILE + start + i); \
          if (kind == IS_INFINITE) infinities++, first_infinity = min(first_infinity, tile * TILE + start + i); \
        } \
        if (!is_after) words[start / PER_WORD] = kinds; \
      } \
    } \
    if (is_after) { \
      report(log + place + NANS, nans, first_nan); \
      report(log + place + INFINITIES, infinities, first_infinity); \
      if (kept_nans) atomic_or(log + place + KEPT_NANS, 1u); \
      finish(log + place, (ulong)data); \
    } else if (id == 0) { \
      for (uint word = 0; word < WORDS; word++) log[place + word] = 0; \
    } \
  }

SCAN(scan2, ushort, 0x7c00, 0x03ff)
SCAN(scan4, uint, 0x7f800000u, 0x007fffffu)
SCAN(scan8, ulong, 0x7ff0000000000000ul, 0x000ffffffffffffful)

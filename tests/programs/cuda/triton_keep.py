"""The stores that triton_oracle.py adds to a kernel. They are assembly, since Triton compiles many of its own slowly.

A log starts with its length in 64-bit words, which each thread counts for itself.
"""

import triton
import triton.language as tl

COUNTERS = tl.constexpr(1024)
MOST_WORDS = tl.constexpr(1 << 21)
OWN_COUNTER = "{ .reg .u32 t; .reg .u64 a; mov.u32 t, %tid.x; mad.wide.u32 a, t, 8, $1;"
ADD = tl.constexpr(OWN_COUNTER + "atom.global.add.u64 $0, [a], $2; }")
SET = tl.constexpr(OWN_COUNTER + "atom.global.exch.b64 $0, [a], $2; }")


@triton.constexpr_function
def store_of(bits):
    return f"st.global.u{bits} [$1], $2; mov.u64 $0, 0;"


@triton.jit
def assembly(TEXT: tl.constexpr, address, number):
    return tl.inline_asm_elementwise(TEXT, "=l,l,l", [address, number], tl.int64, False, 1)


@triton.jit
def own_log(LOG: tl.constexpr):
    """All blocks but the last share a second log, which nothing reads."""
    behind_x, behind_y = tl.num_programs(0) - tl.program_id(0), tl.num_programs(1) - tl.program_id(1)
    is_last = behind_x + behind_y + tl.num_programs(2) - tl.program_id(2) == 3
    return tl.where(is_last, 0, MOST_WORDS * 16).to(tl.int64) + LOG


@triton.jit
def restart(LOG: tl.constexpr):
    assembly(SET, own_log(LOG), tl.full([], 0, tl.int64))


@triton.jit
def reserve(LOG: tl.constexpr, SITE: tl.constexpr, WORDS: tl.constexpr):
    """Adds an entry with its site and its size, and gives the address of the rest of it."""
    length = assembly(ADD, own_log(LOG), tl.full([], WORDS + 1, tl.int64))
    entry = own_log(LOG) + (COUNTERS + tl.minimum(length, MOST_WORDS)) * 8
    assembly(store_of(64), entry, tl.full([], (SITE << 32) + WORDS + 1, tl.int64))
    return entry + 8


@triton.jit
def keep(LOG: tl.constexpr, SITE: tl.constexpr, value):
    if value is None:
        reserve(LOG, SITE, 0)
    else:
        if value.dtype.is_ptr():
            elements = value.to(tl.int64)
        elif value.dtype.is_int1():
            elements = value.to(tl.int8)
        else:
            elements = value.to(tl.core.get_int_dtype(value.dtype.primitive_bitwidth, True), bitcast=True)
        BITS: tl.constexpr = elements.dtype.primitive_bitwidth
        address = reserve(LOG, SITE, (elements.numel * BITS + 63) // 64)
        if len(elements.shape) > 0:
            address += tl.reshape(tl.arange(0, elements.numel), elements.shape) * (BITS // 8)
        assembly(store_of(BITS), address, elements.to(tl.int64))

"""Kernels whose values the compiler moves, merges or drops. It prints a hash of their results."""

import hashlib

import torch
import triton
import triton.language as tl


@triton.jit
def scans(X, Out, n, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    x = tl.load(X + tl.program_id(0) * n + columns, mask=columns < n, other=0.0)
    running = tl.cumsum(x, 0)
    largest, place = tl.max(x, 0, return_indices=True)
    ordered = tl.sort(x)
    even, odd = tl.split(tl.reshape(ordered, [WIDTH // 2, 2]))
    swapped = tl.reshape(tl.join(odd, even), [WIDTH])
    noise = tl.rand(7, columns)
    tl.store(Out + tl.program_id(0) * WIDTH + columns, running + swapped * largest + place + noise)


@triton.jit
def branches(X, Out, rounds, limit, WIDTH: tl.constexpr):
    if tl.program_id(0) == 0:
        return
    columns = tl.arange(0, WIDTH)
    older, newer = tl.load(X + columns), tl.load(X + WIDTH + columns)
    count = 0
    for step in range(rounds, 0, -1):
        older, newer = newer, older + newer * 0.5
        peak = tl.max(newer)
        if peak > limit:
            newer = newer / peak
            count += 1
        elif step % 2 == 0:
            extra = tl.load(X + step + columns)
            older = older - extra
        tl.store(Out + step * WIDTH + columns, newer)
    for empty in range(rounds, 2):
        newer += empty
    for unrolled in tl.range(rounds, loop_unroll_factor=2):
        older = older * 0.75 + unrolled
    for short in range(3):
        older = older * newer + short
    tl.store(Out + columns, older + newer + count)


@triton.jit
def in_place(X, Places, Out, rounds, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    places = tl.load(Places + columns)
    for step in tl.range(rounds, num_stages=3):
        here = Out + step * WIDTH
        before = tl.load(here + columns)
        gathered = tl.load(X + places + step)
        tl.store(here + columns, before + gathered)
    tl.debug_barrier()
    old = tl.atomic_add(Out + columns, 2.0)
    tl.store(Out + rounds * WIDTH + columns, old)


@triton.jit
def persistent(A, B, Out, tiles, K, SIDE: tl.constexpr, FLATTEN: tl.constexpr):
    sides = tl.arange(0, SIDE)
    for tile in tl.range(tiles, flatten=FLATTEN):
        left = tl.make_block_ptr(A, (tiles * SIDE, K), (K, 1), (tile * SIDE, 0), (SIDE, 32), (1, 0))
        total = tl.zeros([SIDE, SIDE], tl.float32)
        for start in range(0, K, 32):
            a = tl.load(left, boundary_check=(1,), padding_option="zero")
            b = tl.load(B + (start + tl.arange(0, 32))[:, None] * SIDE + sides[None, :])
            product = tl.dot(a, b)
            total += product
            left = tl.advance(left, (0, 32))
        scaled = total * 0.5
        tl.store(Out + (tile * SIDE + sides[:, None]) * SIDE + sides[None, :], scaled)


@triton.jit
def flattened(A, B, Out, tiles, K):
    persistent(A, B, Out, tiles, K, 64, True)


@triton.jit
def integers(A, Out, K):
    sides = tl.arange(0, 32)
    total = tl.zeros([32, 32], tl.int32)
    for start in range(0, K, 32):
        a = tl.load(A + sides[:, None] * K + start + sides[None, :])
        total = tl.dot(a, tl.trans(a), total, out_dtype=tl.int32)
    quotient, remainder = -total // 7, -total % 7
    shifted = (quotient >> 2) ^ (remainder.to(tl.uint8) << 3)
    tl.store(Out + sides[:, None] * 32 + sides[None, :], shifted + tl.sum(total, 1)[:, None])


@triton.jit
def unrolled(X, Out, rounds, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    total = tl.zeros([WIDTH], tl.float32)
    for outer in range(2):
        for inner in range(3):
            x = tl.load(X + (outer * 3 + inner) * WIDTH + columns)
            total = total * 0.5 + x
    for row in range(rounds):
        for part in range(0, 3 * WIDTH, WIDTH):
            y = tl.load(X + row + part + columns)
            total = tl.maximum(total, y) - tl.sum(y) * 0.01
    for many in range(rounds * 3):
        total = total * 0.75 + many
    tl.store(Out + columns, total)


@triton.jit
def selections(X, Out, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    x, y = tl.load(X + columns), tl.load(X + WIDTH + columns)
    inner = tl.where(y > 0, tl.exp2(x), 0.0)
    outer = tl.where(x > 0, inner, 0.0)
    tl.store(Out + columns, outer)


torch.manual_seed(0)
X, digest = torch.randn(16384).cuda(), hashlib.sha256()
PLACES, BYTES = torch.randperm(256).cuda(), torch.randint(-100, 100, (32, 96), dtype=torch.int8).cuda()
for launch in (
    lambda out: scans[(2,)](X, out, 200, WIDTH=256),
    lambda out: branches[(2,)](X, out, 7, 3.0, WIDTH=256),
    lambda out: in_place[(1,)](X, PLACES, out, 5, WIDTH=256),
    lambda out: persistent[(1,)](X, X.flip(0), out, 2, 96, SIDE=64, FLATTEN=False),
    lambda out: flattened[(1,)](X.half(), X.flip(0).half(), out, 2, 96),
    lambda out: integers[(1,)](BYTES, out, 96),
    lambda out: unrolled[(1,)](X, out, 3, WIDTH=128),
    lambda out: selections[(1,)](X, out, WIDTH=128),
):
    out = torch.ones(8192).cuda()
    launch(out)
    digest.update(out.cpu().numpy().tobytes())
print(digest.hexdigest())

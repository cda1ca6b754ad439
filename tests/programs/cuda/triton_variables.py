"""Variables of every type, in loops, branches and a called function. Element `i` of X is `i`, so all is exact."""

import torch
import triton
import triton.language as tl

BIAS = tl.constexpr(0.5)


@triton.jit
def add(left, right):
    return left + right


@triton.jit
def centre(tile, WIDTH: tl.constexpr):
    sums = tl.reduce(tile, 1, add)
    centred = tile - sums[:, None] * (1 / WIDTH)  # @centre
    return centred


@triton.jit
def kinds(X, Out, n, scale, MODE: tl.constexpr, ROWS: tl.constexpr):
    offsets = tl.arange(0, ROWS)[:, None] * 32 + tl.arange(0, 32)[None, :]
    mask = offsets < n
    pointers = X + offsets
    x = tl.load(pointers, mask=mask, other=-1.0)  # @load
    centred = centre(x, 32)  # @call
    positive = centred > 0
    half = (x * scale).to(tl.float16)
    brain = centred.to(tl.bfloat16)
    tiny = (centred + BIAS).to(tl.float8e4nv)
    double = x.to(tl.float64) * 3
    byte = centred.to(tl.int8)
    unsigned = x.to(tl.int32).to(tl.uint32) - 1
    wide = x.to(tl.int64) << 33
    ratio = (x - 3) / (x - 3) / (x - 5)  # @ratio
    cube = tl.reshape(tl.trans(x), [4, 8, ROWS])
    total = tl.reduce(tl.reduce(x, 1, add), 0, add)
    mixed = half.to(tl.float64) + brain.to(tl.float64) + tiny.to(tl.float32) + double + byte + unsigned + wide
    tl.store(Out + offsets, tl.where(positive, mixed + total, ratio))
    tl.store(Out + 1024 + tl.reshape(offsets, [4, 8, ROWS]), cube)  # @kinds


@triton.jit
def loops(X, Out, rounds, steps, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    pointers = X + columns
    total = tl.full([WIDTH], 0, tl.float32)  # @zero
    for outer in range(rounds):  # @outer
        for inner in range(outer, steps):  # @inner
            x = tl.load(pointers)  # @fetch
            total += x * (inner + 1)  # @add
            pointers += WIDTH
        if outer % 2 == 1:
            total = -total
        tl.store(Out + outer * WIDTH + columns, total)  # @round
    left = rounds
    while left > 0:
        total = total * 0.5 + tl.load(X + left + columns)  # @halve
        left -= 2
    for twice in tl.static_range(2):
        total += tl.load(X + twice + columns)  # @static
    tl.store(Out + rounds * WIDTH + columns, total)  # @loops


@triton.jit
def unrolled(X, Out, WIDTH: tl.constexpr):
    total = tl.full([WIDTH], 0, tl.float32)
    for start in range(0, 3 * WIDTH, WIDTH):
        x = tl.load(X + start + tl.arange(0, WIDTH))
        total = total * 3 + x  # @copy
    tl.store(Out + tl.arange(0, WIDTH), total)


X = torch.arange(2048.0).cuda()
for launch in (
    lambda out: kinds[(1,)](X, out, 500, 0.25, MODE="fast", ROWS=16),
    lambda out: loops[(1,)](X, out, 4, 3, WIDTH=128),
    lambda out: unrolled[(1,)](X, out, WIDTH=128),
):
    out = torch.zeros(2048, dtype=torch.float64).cuda()
    launch(out)
    print(out.cpu().nan_to_num(0, 0, 0).sum().item())

"""Reductions in a called function, and an atomic on halves."""

import torch
import triton
import triton.language as tl


@triton.jit
def largest_of(values):
    return tl.max(values, 0)  # @largest


@triton.jit
def spread(source, totals):
    places = tl.arange(0, 1024)
    values = tl.load(source + places)
    largest = largest_of(values)  # @call
    tl.atomic_add(totals + places, (largest + tl.sum(values, 0) + values).to(tl.float16))


source = (torch.arange(1024) % 3).float().cuda()
totals = torch.zeros(1024, dtype=torch.float16).cuda()
spread[(2,)](source, totals)
print(totals.cpu().tolist()[:6])

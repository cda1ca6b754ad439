"""The mask of K is too wide, so stale padding reaches one element of the product."""

import torch
import triton
import triton.language as tl


@triton.jit
def product(A, B, C, N, K, BM: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    columns = tl.program_id(1) * BM + tl.arange(0, BM)
    acc = tl.full([BM, BM], 0, tl.float32)
    for start in range(0, K, BK):  # @loop
        inner = start + tl.arange(0, BK)
        inside = inner < N
        a = tl.load(A + rows[:, None] * N + inner[None, :], mask=inside[None, :], other=0.0)
        b = tl.load(B + inner[:, None] * N + columns[None, :], mask=inside[:, None], other=0.0)
        acc = tl.dot(a, b, acc)  # @dot
    tl.store(C + rows[:, None] * N + columns[None, :], acc)  # @store


N, K = 256, 112
A, B = torch.full((N, N), 0.5).half(), torch.full((N, N), 0.25).half()
A[:, K:], B[K:], A[210, K + 3], B[K + 3, 7] = 0, 0, 9, 9
C = torch.empty(N, N, device="cuda")
product[2, 2](A.cuda(), B.cuda(), C, N, K, BM=128, BK=32, num_warps=8)
print(C[210, 6].item(), C[210, 7].item())

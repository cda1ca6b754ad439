"""Small PyTorch programs with known NaNs and with none. The argument names one."""

import os
import sys

import torch
import triton
import triton.language as tl

NAN, INF = float("nan"), float("inf")
torch.manual_seed(0)
# A stream that waits before the first launch must not keep the scan kernel from loading.
torch.cuda.Stream().wait_stream(torch.cuda.current_stream())


def layouts():
    """Prints for each tensor what its scan must find: the NaNs, the first of them, the infinities and the largest."""
    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
        for view in (
            lambda x: x,
            lambda x: x.flatten()[:1003],
            lambda x: x.flatten()[3:],
            lambda x: x.permute(2, 0, 1),
            lambda x: x[:, :, :64],
            lambda x: x[1:, ::2, 1::3],
        ):
            host = (100 * torch.randn(37, 30, 1000)).to(dtype)
            host[torch.rand(host.shape) < 0.01], host[torch.rand(host.shape) < 0.01] = NAN, -INF
            tensor, expected = view(host.cuda()), view(host)
            tensor.neg_()
            places = view(torch.arange(host.numel()).view(host.shape))
            first = (places == places[expected.isnan()].min()).nonzero()[0].tolist()
            largest = expected.double().nan_to_num(0, 0, 0).abs().max().item()
            print(int(expected.isnan().sum()), first, int(expected.isinf().sum()), largest)


@triton.jit
def halve(X, Y, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Y + offsets, tl.load(X + offsets, mask=offsets < n) / 2, mask=offsets < n)


def harmless():
    x = torch.rand(1000, device="cuda")
    for poison in (lambda: torch.full((4096,), NAN, device="cuda"), lambda: torch.full((4096,), -1, device="cuda").int()):
        poison()
        padded = torch.empty(4096, device="cuda")
        halve[(1,)](x, padded, 1000, 1024)
        padded.index_fill_(0, torch.arange(5, device="cuda"), 1.0)
        print(padded.clone()[:1000].sum().item())
        del padded
    zeros = torch.zeros(4, 8, device="cuda", requires_grad=True)
    (zeros.norm(dim=1).sum() + zeros.std()).backward()
    print(zeros.grad.sum().item(), torch._safe_softmax(zeros.detach() - INF, 1).sum().item())
    scores = torch.rand(64, 64, device="cuda")
    mask = torch.full((64, 64), -INF, device="cuda").triu(1)
    print((scores + mask).softmax(1).sum().item(), scores.masked_fill(mask < 0, -INF).softmax(1).sum().item())


def scaled():
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.LayerNorm(64), torch.nn.Linear(64, 64)).cuda()
    optimiser, scaler = torch.optim.Adam(model.parameters()), torch.amp.GradScaler(init_scale=2.0**30)
    for _ in range(24):
        with torch.autocast("cuda", torch.float16):
            loss = model(torch.randn(32, 64, device="cuda")).square().mean()
        scaler.scale(loss).backward()
        scaler.unscale_(optimiser)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimiser)
        scaler.update()
        optimiser.zero_grad()
    print(loss.item(), scaler.get_scale() < 2.0**30)


def backward():
    x = torch.arange(8.0, device="cuda").roll(3).requires_grad_()
    root = x.sqrt()  # @root
    (root * x.detach()).sum().backward()
    print(x.grad.clone().add_(1).sum().item())


def planted():
    data = torch.ones(4, 4)
    data[2, 1] = NAN
    moved = data.cuda().flip(0)
    print((moved * 2).sum().item())  # @used


def graph():
    divisor, captured = torch.ones(16, device="cuda"), torch.cuda.CUDAGraph()
    (divisor / divisor).sum()
    with torch.cuda.graph(captured):
        ratio = divisor / divisor  # @captured
        total = ratio.sum()
    for step in range(200):
        if step == 150:
            divisor[9] = 0
        with torch.cuda.nvtx.range("epoch"), torch.cuda.nvtx.range(f"step {step}"):
            captured.replay()
    print(total.item())


def compiled():
    @torch.compile
    def mean_ratio(x, y):
        total = (x * 2).sum(1)
        ratio = total / y.sum(1)  # @fused
        return ratio.mean()

    for step in range(6):
        x = torch.ones(8, 256, device="cuda")
        x[5] = float(step != 4)
        print(step, mean_ratio(x, x.clone()).item(), flush=True)


def eager():
    for step in range(6):
        x = torch.ones(8, device="cuda")
        x[5] = float(step != 4)
        large = 1 / x  # @reciprocal
        print(step, (large * x).sum().item(), flush=True)  # @product


def paused():
    x = torch.zeros(4, device="cuda")
    x.log()
    with torch.cuda.profiler.profile():
        x.sin()
    x.cos()


def attached():
    x = torch.zeros(4, device="cuda")
    for step in (x.sin, x.cos):
        torch.cuda.synchronize()
        print(os.getpid(), flush=True)
        input()
        step()


def fault():
    table, words = torch.nn.Embedding(100, 16).cuda(), torch.arange(64).view(8, 8)
    table(words.cuda())
    words[3, 5] = 5003
    looked_up = table(words.cuda())  # @lookup
    print((looked_up + 1).sum().item())


def fault_among_products():
    weights, words = torch.ones(4096, 4096, device="cuda").bfloat16(), torch.arange(256, device="cuda")

    def step():
        table = weights @ weights @ weights
        looked_up = torch.nn.functional.embedding(words, table)  # @among
        return (looked_up @ weights @ weights).sum()

    step()
    if sys.argv[2] == "graph":
        captured = torch.cuda.CUDAGraph()
        with torch.cuda.graph(captured):
            step()
        step = captured.replay
    words[7] = 5003
    step()
    torch.cuda.synchronize()


globals()[sys.argv[1]]()

"""Uses several streams in the way that its argument names. Only the ways whose names start with `racy` have a race."""
import sys

import torch


def side_stream(waits):
    side, x = torch.cuda.Stream(), torch.ones(512, 512, device="cuda")
    torch.cuda.synchronize()
    for _ in range(3):
        y = x @ x  # @producer
        if waits:
            side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            z = y.sin()  # @consumer
        y.record_stream(side)
        torch.cuda.current_stream().wait_stream(side)
        x = z * 0.5
        z.record_stream(torch.cuda.current_stream())


def parts():
    """Two streams write alternate columns of one matrix, and then different rows of it by index."""
    x, rows = torch.zeros(256, 256, device="cuda"), torch.arange(256, device="cuda")
    streams = [torch.cuda.Stream(), torch.cuda.Stream()]
    for write in [lambda half: x[:, half::2].add_(1), lambda half: x.index_fill_(0, rows[half::2], 2)]:
        torch.cuda.synchronize()
        for half, stream in enumerate(streams):
            with torch.cuda.stream(stream):
                write(half)


def reuse():
    """The allocator hands out again the blocks that a side stream has finished with."""
    side = torch.cuda.Stream()
    for _ in range(200):
        x = torch.ones(1 << 16, device="cuda")
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            x.sum()
        x.record_stream(side)


def model():
    return torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.GELU(), torch.nn.Linear(256, 64)).cuda()


def train(network):
    optimizer, side = torch.optim.Adam(network.parameters()), torch.cuda.Stream()
    for batch in torch.utils.data.DataLoader(torch.randn(256, 64), batch_size=32, pin_memory=True, num_workers=1):
        with torch.cuda.stream(side):
            batch = batch.cuda(non_blocking=True)
        torch.cuda.current_stream().wait_stream(side)
        batch.record_stream(torch.cuda.current_stream())
        optimizer.zero_grad()
        network(batch).square().mean().backward()
        optimizer.step()


def distributed():
    torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
    train(torch.nn.parallel.DistributedDataParallel(model()))
    torch.distributed.destroy_process_group()


def graph():
    network, x, side, captured = model(), torch.randn(32, 64, device="cuda"), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    network(x)
    with torch.no_grad(), torch.cuda.graph(captured):
        y = network(x)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            left = y.sin()
        right = y.cos()
        torch.cuda.current_stream().wait_stream(side)
        x.copy_(left + right)
    for _ in range(3):
        captured.replay()


WAYS = {
    "racy_side": lambda: side_stream(waits=False),
    "side": lambda: side_stream(waits=True),
    "parts": parts,
    "reuse": reuse,
    "loader": lambda: train(model()),
    "distributed": distributed,
    "graph": graph,
}
for way in sys.argv[1:]:
    WAYS[way]()
    torch.cuda.synchronize()

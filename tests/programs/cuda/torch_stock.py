"""Work that is all in PyTorch's own kernels and NVIDIA's. Argument: transformer, resnet, grouped, nan, large or step."""

import hashlib
import sys

import torch
from torch import nn
from torch.nn import functional as F

Step = tuple[nn.Module, torch.Tensor, torch.optim.Optimizer]


def show(tensor: torch.Tensor) -> None:
    print(hashlib.sha1(tensor.detach().cpu().float().numpy().tobytes()).hexdigest())


def transformer() -> Step:
    embed, norm, mix, head = nn.Embedding(256, 128), nn.LayerNorm(128), nn.Linear(128, 384), nn.Linear(128, 256)
    model = nn.ModuleList([embed, norm, mix, head]).cuda().bfloat16()
    words = torch.randint(0, 256, (1, 64)).cuda()
    x = F.dropout(embed(words), 0.1)
    q, k, v = mix(norm(x)).view(1, 64, 3, 2, 64).permute(2, 0, 3, 1, 4)
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.FLASH_ATTENTION):
        x = x + F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
    loss = F.cross_entropy(head(F.gelu(x)).float().flatten(0, 1), words.roll(-1, 1).flatten())
    return model, loss, torch.optim.AdamW(model.parameters())


def resnet() -> Step:
    torch.backends.cudnn.enabled = False
    stem = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2))
    block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8))
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 10))
    model = nn.ModuleList([stem, block, head]).cuda()
    x = stem(torch.randn(2, 3, 18, 18).cuda())
    loss = F.cross_entropy(head(F.relu(x + block(x))), torch.tensor([3, 7]).cuda())
    return model, loss, torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


torch.manual_seed(0)
if sys.argv[1] == "nan":
    counts = torch.ones(1 << 20)
    counts[54321] = 0
    shares = counts.cuda()
    shares /= shares * 2  # @ratio
    print(shares.sum().item())
elif sys.argv[1] == "large":
    scores = torch.zeros(1 << 14, 1 << 13, device="cuda")
    scores[12345] = float("-inf")
    print(scores.softmax(1).sum().item())  # @softmax
elif sys.argv[1] == "step":
    sums = [torch.full((1000,), float(index), device="cuda") for index in range(50)]
    sums[37][500] = 0
    torch._foreach_div_(sums[1:], [part * 2 for part in sums[1:]])  # @foreach
    print(sum(part.sum().item() for part in sums))
elif sys.argv[1] == "grouped":
    left, right = (torch.randn(2, 128, 128).bfloat16().cuda() for _ in range(2))
    show(torch._grouped_mm(left, right.transpose(1, 2)))
else:
    model, loss, optimiser = {"transformer": transformer, "resnet": resnet}[sys.argv[1]]()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimiser.step()
    for tensor in [loss, *model.parameters(), *(parameter.grad for parameter in model.parameters())]:
        show(tensor)

"""Trains one layer of attention in bfloat16, eagerly and compiled. cuDNN compiles its kernel with NVRTC."""

import torch
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

torch.manual_seed(0)
mix = torch.nn.Linear(128, 3 * 128).cuda().bfloat16()
optimiser = torch.optim.SGD(mix.parameters(), lr=0.5)
x = torch.randn(2, 128, 128).cuda().bfloat16()


def loss_of(x):
    q, k, v = mix(x).view(2, 128, 3, 2, 64).permute(2, 0, 3, 1, 4)
    return (F.scaled_dot_product_attention(q, k, v, is_causal=True).float() - 1).square().mean()


with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
    for forward in [loss_of] * 2 + [torch.compile(loss_of)] * 2:
        loss = forward(x)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        print(f"{loss.item():.3f}")

"""Has Inductor generate kernels with loops, reductions, a scan and an indirect load. It prints a hash of their results."""

import hashlib

import torch
from torch.nn import functional

# With one configuration for each kernel, every run has the same.
torch._inductor.config.deterministic = True


@torch.compile
def mixed(x, table, words, long):
    normal = functional.layer_norm(functional.embedding(words, table) + x, (96,))
    shares = torch.softmax(functional.gelu(normal) * 2, 1).bfloat16()
    return shares, long.var(1), x.t().contiguous() + 1, long[:, :64].cumsum(1)


torch.manual_seed(0)
inputs = torch.randn(50, 96), torch.randn(30, 96), torch.randint(0, 30, (50,)), torch.randn(4, 5000)
results = mixed(*(tensor.cuda() for tensor in inputs))
print(hashlib.sha256(b"".join(result.float().cpu().numpy().tobytes() for result in results)).hexdigest())

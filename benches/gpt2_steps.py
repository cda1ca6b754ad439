"""Trains GPT-2 small on 8 x 1024 random tokens in bfloat16. Usage: gpt2_steps.py eager|compiled STEPS.

It prints the milliseconds of a step after the warm-up, the last loss and its process id.
"""

import importlib
import os
import sys
import time

# A compiled job spends the default budget in these.
WARM_UP_STEPS = 30
torch, transformers = importlib.import_module("torch"), importlib.import_module("transformers")

torch.manual_seed(0)
model = transformers.GPT2LMHeadModel(transformers.GPT2Config()).cuda()
optimiser = torch.optim.AdamW(model.parameters(), lr=1e-5)
forward = torch.compile(model) if sys.argv[1] == "compiled" else model
tokens = torch.randint(0, 50000, (8, 1024), device="cuda")


def train(steps: int) -> float:
    for _ in range(steps):
        with torch.autocast("cuda", torch.bfloat16):
            loss = forward(tokens, labels=tokens).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    return float(loss.item())


train(WARM_UP_STEPS)
start, steps = time.perf_counter(), int(sys.argv[2])
last_loss = train(steps)
print(f"{1000 * (time.perf_counter() - start) / steps:.1f} ms a step, loss {last_loss:.3f}, process {os.getpid()}")

"""Samples actions from a small policy, one at a time."""

import torch
from torch.distributions import Categorical

from tools.benchmarks.scripts import Results, run
from tools.models import mlp

DRAWS = 10_000


@torch.no_grad()
def main(device: torch.device) -> Results:
    policy = mlp(4, 64, 3).to(device)
    counts = [0, 0, 0]
    for state in torch.randn(DRAWS, 4):
        counts[Categorical(logits=policy(state.to(device))).sample().item()] += 1
    # The device draws other numbers, so only the frequencies can agree.
    return {"frequencies": [count / DRAWS for count in counts]}


if __name__ == "__main__":
    run(main)

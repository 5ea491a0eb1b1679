"""Trains a small GPT on several processes, with PyTorch's own `DistributedDataParallel`.

torchrun --standalone --nproc-per-node=2 -m examples.distributed [--steps N] [--device cpu]
"""

import argparse
import statistics
import time

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import pyxc
from tools import models

ROWS, VOCABULARY = 4, 256


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--device", choices=["pyxc", "cpu"], default="pyxc")
    options = parser.parse_args()

    # The device comes first, since it registers the backend.
    device = pyxc.device() if options.device == "pyxc" else torch.device("cpu")
    dist.init_process_group("pyxc" if options.device == "pyxc" else "gloo")
    context = options.width // 2
    torch.manual_seed(0)
    model = models.GPT(VOCABULARY, context, options.width, heads=4, layers=4)
    model = DistributedDataParallel(model.to(device))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    torch.manual_seed(dist.get_rank())
    seconds = []
    for step in range(1, options.steps + 1):
        start = time.perf_counter()
        # The task is to count.
        tokens = (torch.randint(VOCABULARY, (ROWS, 1)) + torch.arange(context + 1)) % VOCABULARY
        loss = models.classification_loss(
            model(tokens[:, :-1].to(device)), tokens[:, 1:].to(device)
        )
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        value = loss.item()
        seconds.append(time.perf_counter() - start)
        if dist.get_rank() == 0 and step % 5 == 0:
            print(f"step {step}  loss {value:.4f}", flush=True)
    if dist.get_rank() == 0:
        rate = (
            dist.get_world_size() * ROWS * context / statistics.median(seconds[len(seconds) // 2 :])
        )
        print(f"{rate:.0f} tokens a second")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

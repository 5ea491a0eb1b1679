"""A script for two GPUs, which `test_launch.py` runs under `torchrun` and `pyxc launch`."""

import os

import torch
import torch.distributed as dist

rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl", device_id=torch.device("cuda", rank))
layer = torch.nn.Linear(1, 1, bias=False).to(rank)
model = torch.nn.parallel.DistributedDataParallel(layer, device_ids=[rank], output_device=rank)
with torch.autocast("cuda"):
    y = model(torch.full((1, 1), rank + 1.0))
y.sum().backward()
dist.barrier(device_ids=[rank])
print(f"{y.dtype} {layer.weight.grad.item()}\n", end="")
dist.destroy_process_group()

"""Trains a message-passing network on one graph at a time, each of another size."""

import random

import torch
from torch import nn
from torch.nn import functional as F

from tools.benchmarks.scripts import Results, run


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(size, 64) for size in (16, 64, 64))
        self.head = nn.Linear(64, 1)

    def forward(self, x: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
        source, target = edges
        degrees = x.new_ones(len(x)).index_add_(0, target, x.new_ones(len(target)))
        for layer in self.layers:
            x = layer(x)
            x = (x.index_add(0, target, x[source]) / degrees[:, None]).relu()
        return self.head(x.mean(0))


def main(device: torch.device) -> Results:
    model = Network().to(device)
    optimizer = torch.optim.Adam(model.parameters())
    losses = []
    for _ in range(2000):
        nodes = random.randint(20, 200)
        x = torch.randn(nodes, 16).to(device)
        edges = torch.randint(nodes, (2, random.randint(nodes, 4 * nodes))).to(device)
        loss = F.mse_loss(model(x, edges), x[:, :1].mean(0))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return {"first losses": losses[:20], "learned": [sum(losses[-200:]) < sum(losses[:200])]}


if __name__ == "__main__":
    run(main)

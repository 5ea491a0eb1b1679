"""Trains the CNN of an MNIST tutorial on made-up digits, and evaluates it after each epoch."""

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from tools.benchmarks.scripts import Results, run


def digits(patterns: torch.Tensor, count: int) -> TensorDataset:
    labels = torch.randint(len(patterns), (count,))
    return TensorDataset(patterns[labels] + torch.randn(count, 1, 28, 28), labels)


def main(device: torch.device) -> Results:
    patterns = torch.randn(10, 1, 28, 28)
    training = DataLoader(digits(patterns, 10_000), batch_size=64, shuffle=True)
    test = DataLoader(digits(patterns, 2000), batch_size=500)
    model = nn.Sequential(
        *(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Dropout(0.25), nn.Flatten(), nn.Linear(9216, 128), nn.ReLU()),
        *(nn.Dropout(0.5), nn.Linear(128, 10)),
    ).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    accuracies = []
    for _ in range(2):
        model.train()
        for images, labels in training:
            optimizer.zero_grad()
            F.cross_entropy(model(images.to(device)), labels.to(device)).backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            hits = sum(
                (model(x.to(device)).argmax(1) == y.to(device)).sum().item() for x, y in test
            )
        accuracies.append(hits / 2000)
    return {"accuracy": accuracies[-1:]}


if __name__ == "__main__":
    run(main)

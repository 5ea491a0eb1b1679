"""What the benchmark runs. A workload maps a device to a function that takes one step on it."""

import itertools
from collections.abc import Callable

import torch

from tools import models

Step = Callable[[], torch.Tensor]


def _inference(
    model: torch.nn.Module, make_input: Callable[[], torch.Tensor], device: torch.device
) -> Step:
    inputs = itertools.cycle([make_input() for _ in range(4)])
    model.eval().to(device)

    @torch.no_grad()
    def step() -> torch.Tensor:
        return model(next(inputs).to(device))[0].cpu()

    return step


def _training(
    model: torch.nn.Module,
    make_batch: Callable[[], tuple[torch.Tensor, torch.Tensor]],
    device: torch.device,
) -> Step:
    batches = itertools.cycle([make_batch() for _ in range(64)])
    optimizer = torch.optim.AdamW(model.to(device).parameters(), lr=1e-4)

    def step() -> torch.Tensor:
        inputs, targets = next(batches)
        loss = models.classification_loss(model(inputs.to(device)), targets.to(device))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach().cpu()

    return step


def minilm(device: torch.device) -> Step:
    """The architecture of all-MiniLM-L6-v2, on 1 x 128 tokens."""
    from transformers import BertConfig, BertModel

    config = BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    return _inference(BertModel(config), lambda: torch.randint(30522, (1, 128)), device)


def resnet50(device: torch.device) -> Step:
    """ResNet-50, on one 224 x 224 image."""
    from transformers import ResNetConfig, ResNetForImageClassification

    model = ResNetForImageClassification(ResNetConfig(num_labels=1000))
    return _inference(model, lambda: torch.randn(1, 3, 224, 224), device)


def gpt_training(device: torch.device) -> Step:
    """4 layers of width 256, on 8 x 128 tokens, with AdamW."""
    model = models.GPT(vocabulary=256, context=128, width=256, heads=4, layers=4)
    return _training(model, lambda: torch.randint(256, (2, 8, 128)).unbind(), device)


def mlp_training(device: torch.device) -> Step:
    """784-256-256-10, on batches of 64, with AdamW."""
    model = models.mlp(784, 256, 256, 10)
    return _training(model, lambda: (torch.randn(64, 784), torch.randint(10, (64,))), device)


WORKLOADS = {each.__name__: each for each in (minilm, resnet50, gpt_training, mlp_training)}

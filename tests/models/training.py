"""Training runs for the tests. As a script, it prints how often they compile."""

import torch

import pyxc
from tests.helpers import count, randint, randn
from tools import models

STEPS = 30

TASKS = {
    "mlp": (lambda: models.mlp(12, 16, 5), lambda n: (randn(8, 12, seed=n), randint(5, 8, seed=n))),
    "cnn": (lambda: models.cnn(4, 5), lambda n: (randn(4, 3, 8, 8, seed=n), randint(5, 4, seed=n))),
    "gpt": (
        lambda: models.GPT(vocabulary=20, context=8, width=16, heads=2, layers=2),
        lambda n: randint(20, 2, 4, 8, seed=n).unbind(),
    ),
}


def adamw(parameters):
    optimizer = torch.optim.AdamW(parameters, lr=1e-2)
    return optimizer, torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)


def train(task, device, make_optimizer=adamw, steps=STEPS):
    """The loss, and the number of compiles so far, after each step."""
    make_model, make_batch = TASKS[task]
    torch.manual_seed(0)
    model = make_model().to(device)
    optimizer, schedule = make_optimizer(model.parameters())
    losses, compiles = [], []
    for step in range(steps):
        inputs, targets = make_batch(step % 3)
        optimizer.zero_grad()
        loss = models.classification_loss(model(inputs.to(device)), targets.to(device))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        pyxc.sync()
        losses.append(loss.item())
        compiles.append(count("compiles"))
    return losses, compiles


if __name__ == "__main__":
    import sys

    print(train(sys.argv[1], pyxc.device())[1][-1])

"""Deep Q-learning with a small MLP, on a point that must stay near the origin."""

import copy
import random

import torch
from torch.nn import functional as F

from tools.benchmarks.scripts import Results, maybe_jit, run
from tools.models import mlp

STEPS, BATCH = 3000, 64


def moved(state: list[float], action: int) -> list[float]:
    place, speed, *_ = state
    speed = 0.9 * speed + 0.1 * (2 * action - 1) + random.gauss(0, 0.02)
    place = max(-2, min(2, place + 0.2 * speed))
    return [place, speed, abs(place), abs(speed)]


def main(device: torch.device) -> Results:
    policy = mlp(4, 128, 128, 2).to(device)
    target = copy.deepcopy(policy)
    optimizer = torch.optim.Adam(policy.parameters())

    @maybe_jit
    @torch.no_grad()
    def act(state: torch.Tensor) -> torch.Tensor:
        return policy(state.to(device)).argmax()

    @maybe_jit
    def learn(*batch: torch.Tensor) -> torch.Tensor:
        states, actions, rewards, following = (each.to(device) for each in batch)
        values = policy(states).gather(1, actions[:, None]).squeeze(1)
        with torch.no_grad():
            wanted = rewards + 0.9 * target(following).max(1).values
        loss = F.smooth_l1_loss(values, wanted)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    state, memory, losses = [1.0, 0.0, 1.0, 0.0], [], []
    for step in range(STEPS):
        explores = random.random() < max(0.05, 1 - step / 1000)
        action = random.randrange(2) if explores else act(torch.tensor([state])).item()
        following = moved(state, action)
        memory.append((state, action, -following[2], following))
        state = following
        if len(memory) >= BATCH:
            columns = zip(*random.sample(memory, BATCH), strict=True)
            losses.append(learn(*map(torch.tensor, columns)))
        if step % 200 == 0:
            target.load_state_dict(policy.state_dict())
    distance = -sum(reward for _, _, reward, _ in memory[-1000:]) / 1000
    return {"first losses": [each.item() for each in losses[:20]], "learned": [distance < 0.1]}


if __name__ == "__main__":
    run(main)

"""Deep Q-learning in a corridor with a reward at its right end, written for CUDA.

pyxc launch examples/cuda/corridor.py
"""

import argparse
import copy
import random

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=200)
options = parser.parse_args()

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
random.seed(0)
torch.manual_seed(0)
LENGTH, BATCH = 5, 16
views = torch.eye(LENGTH, device=device)
policy = nn.Sequential(nn.Linear(LENGTH, 32), nn.ReLU(), nn.Linear(32, 2)).to(device)
target = copy.deepcopy(policy)
optimizer = torch.optim.Adam(policy.parameters(), lr=0.01)
memory, place = [], 0

for step in range(options.steps):
    with torch.no_grad():
        action = (
            random.randrange(2) if random.random() < 0.6 else policy(views[place]).argmax().item()
        )
    after = max(0, place + 2 * action - 1)
    memory.append((place, action, after))
    place = 0 if after == LENGTH - 1 else after
    if len(memory) < BATCH:
        continue
    places, actions, afters = torch.tensor(random.sample(memory, BATCH), device=device).T
    with torch.no_grad():
        wanted = torch.where(afters == LENGTH - 1, 1, 0.8 * target(views[afters]).amax(1))
    values = policy(views[places]).gather(1, actions[:, None])[:, 0]
    optimizer.zero_grad()
    nn.functional.smooth_l1_loss(values, wanted).backward()
    optimizer.step()
    if step % 10 == 0:
        target.load_state_dict(policy.state_dict())

moves = policy(views[:-1]).argmax(1)
print(f"Policy on {moves.device}:", *("right" if each else "left" for each in moves.tolist()))

"""A transformer that learns a sentence character by character, written for CUDA.

pyxc launch examples/cuda/language.py
"""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=120)
options = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
TEXT, WINDOW, WIDTH = "sphinx of black quartz, judge my vow. " * 4, 8, 32
letters = sorted(set(TEXT))
data = torch.tensor([letters.index(each) for each in TEXT], device=device)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(len(letters), WIDTH), nn.Embedding(WINDOW, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 2, 64, dropout=0.1, batch_first=True)
        self.head = nn.Linear(WIDTH, len(letters))

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(WINDOW, device=device)
        x = self.tokens(ids) + self.places(torch.arange(WINDOW, device=device))
        return self.head(self.layer(x, mask, is_causal=True))


with torch.device(device):
    model = Model()
compiled = torch.compile(model)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
generator = torch.Generator(device).manual_seed(0)

for _ in range(options.steps):
    starts = torch.randint(len(data) - WINDOW, (16, 1), device=device, generator=generator)
    batch = data[starts + torch.arange(WINDOW + 1, device=device)]
    loss = nn.functional.cross_entropy(compiled(batch[:, :-1]).mT, batch[:, 1:])
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
print(f"Loss {loss.item():.3f} on {loss.device}")

model.eval()
torch.cuda.empty_cache()
ids = data[:WINDOW].tolist()
with torch.no_grad():
    while len(ids) < 37:
        ids.append(model(torch.tensor([ids[-WINDOW:]]).to(device))[0, -1].argmax().item())
print("".join(letters[each] for each in ids))

"""A small CNN in mixed precision, written for CUDA. It learns to tell which way stripes run.

pyxc launch examples/cuda/images.py
"""

import argparse
import io

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=3)
options = parser.parse_args()

assert torch.cuda.is_available(), "this script needs a GPU"
device = torch.device("cuda:0")
print("Using", torch.cuda.get_device_name(device))
torch.manual_seed(0)
torch.cuda.manual_seed_all(0)
torch.backends.cudnn.benchmark = True

labels = torch.randint(2, (256,))
stripes = torch.sin(torch.arange(12.0) * 2 + 6 * torch.rand(256, 1, 1, 1)).expand(-1, 1, 12, 12)
images = torch.where(labels[:, None, None, None] == 1, stripes, stripes.mT)
data = TensorDataset(images + torch.randn_like(images) / 2, labels)
loader = DataLoader(data, batch_size=32, shuffle=True, pin_memory=True)

layers = nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
model = nn.DataParallel(nn.Sequential(*layers, nn.Linear(200, 2))).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
scaler = torch.amp.GradScaler("cuda", init_scale=256)
start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

start.record()
for epoch in range(options.epochs):
    for x, y in loader:
        x, y = x.to(device, non_blocking=True), y.cuda(non_blocking=True)
        optimizer.zero_grad()
        with torch.autocast(device_type="cuda", dtype=torch.float16):
            scores = model(x)
            loss = nn.functional.cross_entropy(scores, y)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    print(f"Epoch {epoch}: loss {loss.item():.4f}, scores in {scores.dtype} on {scores.device}")
end.record()
torch.cuda.synchronize()
print(f"{start.elapsed_time(end):.0f} ms, {torch.cuda.max_memory_allocated() / 1e6:.2f} MB at most")

torch.save(model.state_dict(), file := io.BytesIO())
model.load_state_dict(torch.load(io.BytesIO(file.getvalue()), map_location="cuda"))
with torch.no_grad():
    right = model.eval()(data.tensors[0].cuda()).argmax(1).cpu() == labels
print(f"Accuracy: {right.float().mean():.2f}")

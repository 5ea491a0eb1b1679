"""Fine-tunes MiniLM as a classifier, with each batch padded to its longest text."""

import torch
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    get_linear_schedule_with_warmup,
)

from tools.benchmarks.scripts import Results, paragraphs, run

NAME = "sentence-transformers/all-MiniLM-L6-v2"
STEPS, BATCH = 100, 8


def main(device: torch.device) -> Results:
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    # With the hub's kernels on, `train()` refuses a device that they do not know.
    model = AutoModelForSequenceClassification.from_pretrained(NAME, use_kernels=False).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
    schedule = get_linear_schedule_with_warmup(optimizer, 10, STEPS)
    texts = paragraphs(STEPS * BATCH)

    def loss_on(texts: list[str]) -> torch.Tensor:
        batch = tokenizer(texts, padding=True, truncation=True, return_tensors="pt").to(device)
        labels = torch.tensor(["the" in each.split() for each in texts]).long().to(device)
        return model(**batch, labels=labels).loss

    with torch.no_grad():
        before = loss_on(texts[:64]).item()
    model.train()
    losses = []
    for at in range(0, len(texts), BATCH):
        loss = loss_on(texts[at : at + BATCH])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    # Dropout draws other numbers on the device, so the losses agree only in their trend.
    return {"first loss": [before], "learned": [sum(losses[-20:]) < 0.6 * sum(losses[:20])]}


if __name__ == "__main__":
    run(main)

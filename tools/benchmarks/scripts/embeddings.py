"""Embeds a corpus with MiniLM, and then answers queries one at a time."""

import torch
from torch.nn import functional as F
from transformers import AutoModel, AutoTokenizer

from tools.benchmarks.scripts import Results, paragraphs, run

NAME = "sentence-transformers/all-MiniLM-L6-v2"


@torch.no_grad()
def main(device: torch.device) -> Results:
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    model = AutoModel.from_pretrained(NAME).to(device)

    def embed(texts: list[str]) -> torch.Tensor:
        batch = tokenizer(texts, padding=True, truncation=True, return_tensors="pt").to(device)
        mask = batch.attention_mask.unsqueeze(-1)
        return F.normalize((model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1))

    texts = paragraphs(1600)
    corpus = torch.cat([embed(texts[at : at + 32]).cpu() for at in range(0, len(texts), 32)])
    corpus = corpus.to(device)
    scores = []
    for text in texts[::4]:
        query = embed([" ".join(text.split()[:12])])
        scores.append((query @ corpus.T).topk(3).values[0].tolist()[0])
    return {"scores": scores}


if __name__ == "__main__":
    run(main)

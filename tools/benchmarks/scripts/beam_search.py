"""Translates texts with T5, by beam search."""

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from tools.benchmarks.scripts import Results, paragraphs, run

NAME = "google-t5/t5-small"


def main(device: torch.device) -> Results:
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    model = AutoModelForSeq2SeqLM.from_pretrained(NAME).to(device)
    tokens = []
    for text in paragraphs(30):
        prompt = tokenizer(f"translate English to German: {text}", return_tensors="pt").to(device)
        tokens += model.generate(**prompt, num_beams=4, max_new_tokens=40)[0].tolist()
    return {"tokens": tokens}


if __name__ == "__main__":
    run(main)

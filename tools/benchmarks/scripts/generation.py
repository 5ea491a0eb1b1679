"""Answers ten prompts with SmolLM2-135M, by greedy decoding."""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tools.benchmarks.scripts import Results, paragraphs, run

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


def main(device: torch.device) -> Results:
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32).to(device)
    tokens = []
    for text in paragraphs(10):
        chat = [{"role": "user", "content": f"Explain this in detail: {text}"}]
        prompt = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_tensors="pt"
        )
        answer = model.generate(**prompt.to(device), max_new_tokens=40, do_sample=False)
        tokens += answer[0].tolist()
    return {"tokens": tokens}


if __name__ == "__main__":
    run(main)

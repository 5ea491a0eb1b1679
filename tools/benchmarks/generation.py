"""Times unmodified `generate()` on the device at narrow widths, against `float32` in eager mode.

    python -m tools.benchmarks.generation [--rounds N] [WIDTH...]

The sides take turns in one process, once the device has stopped replaying. It downloads the model.
"""

import itertools
import time

import numpy as np
import torch
import transformers as hf
from torchao import quantization as ao

import pyxc
from tools import benchmark_options
from tools.benchmarks.report import print_table
from tools.benchmarks.scripts import generation, paragraphs

NEW_TOKENS = 64
WIDTHS = {
    "float32": lambda model: model,
    "bfloat16": lambda model: model.to(torch.bfloat16),
    "int8": lambda model: ao.quantize_(model, ao.Int8WeightOnlyConfig()),
    "int8-dynamic": lambda model: ao.quantize_(model, ao.Int8DynamicActivationInt8WeightConfig()),
}
_MAX_WARM_UP = 40


def _model(width: str) -> hf.PreTrainedModel:
    model = hf.AutoModelForCausalLM.from_pretrained(generation.NAME, dtype=torch.float32)
    WIDTHS[width](model)
    return model


def _seconds(model: hf.PreTrainedModel, prompt: hf.BatchEncoding) -> float:
    inputs = {name: each.to(model.device) for name, each in prompt.items()}
    lengths, start = (
        {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS},
        time.perf_counter(),
    )
    model.generate(**inputs, **lengths, do_sample=False).tolist()
    return time.perf_counter() - start


def row_of(width: str, prompts: list[hf.BatchEncoding], rounds: int) -> list[str]:
    sides, start = (_model("float32"), _model(width).to(pyxc.device())), time.perf_counter()
    for prompt in itertools.islice(itertools.cycle(prompts), _MAX_WARM_UP):
        replays = pyxc.metrics.counters()["replays"]
        _seconds(sides[1], prompt)
        if pyxc.metrics.counters()["replays"] == replays:
            break
    warm_up = time.perf_counter() - start
    eager, ours = np.transpose([[_seconds(x, each) for x in sides] for each in prompts[-rounds:]])
    speeds = (f"{NEW_TOKENS / np.median(each):.1f}" for each in (eager, ours))
    return [width, *speeds, f"{np.median(eager / ours):.2f}", f"{warm_up:.0f}"]


def main() -> None:
    parser = benchmark_options.parser(__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    options = benchmark_options.parse_names(parser, "width", WIDTHS)
    tokenizer = hf.AutoTokenizer.from_pretrained(generation.NAME)
    texts = paragraphs(_MAX_WARM_UP + options.rounds)
    prompts = [tokenizer(text, return_tensors="pt") for text in texts]
    rows = [row_of(width, prompts, options.rounds) for width in options.widths]
    print_table(["Tokens a second", "Eager, `float32`", "Device", "Ratio", "Warm-up, s"], rows)


if __name__ == "__main__":
    main()

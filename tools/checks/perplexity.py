"""Compares a quantized language model's perplexity in an export with that in PyTorch's eager mode.

    python -m tools.checks.perplexity [--model NAME] [--tokens N] [CONFIGURATION...]

The text is from Python's language reference. The export reads it one token at a time, as in
decoding. It downloads the model, and fails if the two differ by more than 0.5%.
"""

import copy
import math
import tempfile
from pydoc_data.topics import topics

import numpy as np
import torch
import transformers as hf
from torchao import quantization as ao

import pyxc
from pyxc.integrations.transformers import export
from tools import benchmark_options
from tools.benchmarks.report import print_table

TOLERANCE = 0.005
CONFIGURATIONS = {
    "int8": ao.Int8WeightOnlyConfig(),
    "int4": ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)),
    "dynamic-int8": ao.Int8DynamicActivationInt8WeightConfig(),
    "dynamic-int4": ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32)),
}


def perplexity(logits: torch.Tensor, ids: torch.Tensor) -> float:
    """`logits` has a row for each token but the last."""
    return math.exp(torch.nn.functional.cross_entropy(logits, ids[1:]))


def in_eager(model: hf.PreTrainedModel, ids: torch.Tensor) -> float:
    with torch.no_grad():
        return perplexity(model(ids[None, :-1]).logits[0], ids)


def in_export(model: hf.PreTrainedModel, ids: torch.Tensor) -> float:
    with tempfile.TemporaryDirectory() as folder:
        export(model, folder, context=len(ids))
        module = pyxc.load(folder)
        logits = np.stack([module(each).ravel() for each in ids[:-1].numpy().reshape(-1, 1, 1)])
    return perplexity(torch.from_numpy(logits), ids)


def main() -> None:
    parser = benchmark_options.parser(__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=1000)
    options = benchmark_options.parse_names(parser, "configuration", CONFIGURATIONS)
    text = " ".join(" ".join(topics[name] for name in ("objects", "naming", "types")).split())
    tokenizer = hf.AutoTokenizer.from_pretrained(options.model)
    ids = torch.tensor(tokenizer(text, verbose=False).input_ids)
    if not 2 <= options.tokens <= len(ids):
        parser.error(f"there must be 2 to {len(ids)} tokens")
    ids = ids[: options.tokens]
    model = hf.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).eval()
    rows, failed = [["float32", f"{in_eager(model, ids):.3f}", "", ""]], []
    for name in options.configurations:
        ao.quantize_(quantized := copy.deepcopy(model), CONFIGURATIONS[name])
        theirs, ours = in_eager(quantized, ids), in_export(quantized, ids)
        rows.append([name, f"{theirs:.3f}", f"{ours:.3f}", f"{ours / theirs - 1:+.3%}"])
        failed += [] if abs(ours / theirs - 1) <= TOLERANCE else [name]
    print_table([f"Perplexity on {len(ids):,} tokens", "Eager", "Export", "Difference"], rows)
    if failed:
        raise SystemExit(f"the export differs from eager for {', '.join(failed)}")


if __name__ == "__main__":
    main()

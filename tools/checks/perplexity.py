"""Compares a quantized language model's perplexity in an export with that in PyTorch's eager mode.

    python -m tools.checks.perplexity [--model NAME] [--windows N] [CONFIGURATION...]

The text is Python's language reference, in windows of 1,000 tokens. The export reads it one token
at a time, as in decoding. It downloads the model, and fails if the two differ by more than 0.5%.

Where activations are quantized, each token's loss differs by chance, since a last bit moves a code.
The standard error shows how much of that is left in the mean.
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
WINDOW = 1000
TOPICS = ("objects", "naming", "types", "specialnames")
CONFIGURATIONS = {
    "int8": ao.Int8WeightOnlyConfig(),
    "int4": ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)),
    "dynamic-int8": ao.Int8DynamicActivationInt8WeightConfig(),
    "dynamic-int4": ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32)),
}


def losses_in_eager(model: hf.PreTrainedModel, windows: torch.Tensor) -> torch.Tensor:
    with torch.no_grad():
        return torch.cat([_losses(model(ids[None, :-1]).logits[0], ids) for ids in windows])


def losses_in_export(model: hf.PreTrainedModel, windows: torch.Tensor) -> torch.Tensor:
    def logits_of(ids: torch.Tensor) -> torch.Tensor:
        module.reset()
        return torch.from_numpy(np.stack([module(x) for x in ids[:-1].numpy().reshape(-1, 1, 1)]))

    with tempfile.TemporaryDirectory() as folder:
        export(model, folder, context=WINDOW)
        module = pyxc.load(folder)
        return torch.cat([_losses(logits_of(ids), ids) for ids in windows])


def _losses(logits: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(logits, ids[1:], reduction="none")


def _perplexity(losses: torch.Tensor) -> str:
    return f"{losses.mean().exp():.3f}"


def main() -> None:
    parser = benchmark_options.parser(__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--windows", type=int, default=10)
    options = benchmark_options.parse_names(parser, "configuration", CONFIGURATIONS)
    text = " ".join(" ".join(topics[name] for name in TOPICS).split())
    tokenizer = hf.AutoTokenizer.from_pretrained(options.model)
    windows = torch.tensor(tokenizer(text, verbose=False).input_ids).unfold(0, WINDOW, WINDOW)
    if not 1 <= options.windows <= len(windows):
        parser.error(f"there must be 1 to {len(windows)} windows")
    windows = windows[: options.windows]
    model = hf.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).eval()
    rows, failed = [["float32", _perplexity(losses_in_eager(model, windows)), "", ""]], []
    for name in options.configurations:
        ao.quantize_(quantized := copy.deepcopy(model), CONFIGURATIONS[name])
        theirs, ours = losses_in_eager(quantized, windows), losses_in_export(quantized, windows)
        change, error = (ours - theirs).mean().expm1(), (ours - theirs).std() / math.sqrt(len(ours))
        rows.append([name, _perplexity(theirs), _perplexity(ours), f"{change:+.2%} ±{error:.2%}"])
        failed += [] if abs(change) <= TOLERANCE else [name]
    print_table(
        [f"Perplexity on {windows.numel():,} tokens", "Eager", "Export", "Difference"], rows
    )
    if failed:
        raise SystemExit(f"the export differs from eager for {', '.join(failed)}")


if __name__ == "__main__":
    main()

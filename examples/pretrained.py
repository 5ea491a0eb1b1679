"""Runs three pretrained models on the pyxc device, unchanged, and compares them with the CPU.

    python -m examples.pretrained

The models are downloaded from huggingface.co on first use, about 550 MB in all.
"""

from collections.abc import Iterator, Mapping

import torch
import transformers as hf

import pyxc

SENTENCES = ["A compiler turns one language into another.", "Right results come first."]


def models() -> Iterator[tuple[str, torch.nn.Module, Mapping[str, torch.Tensor]]]:
    for name, kind in [
        ("sentence-transformers/all-MiniLM-L6-v2", hf.AutoModel),
        ("distilbert/distilgpt2", hf.AutoModelForCausalLM),
    ]:
        tokenizer = hf.AutoTokenizer.from_pretrained(name)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        tokens = tokenizer(SENTENCES, padding=True, return_tensors="pt")
        yield name, kind.from_pretrained(name), tokens
    name = "microsoft/resnet-50"
    image = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    yield name, hf.AutoModelForImageClassification.from_pretrained(name), {"pixel_values": image}


@torch.no_grad()
def relative_error(
    model: torch.nn.Module, inputs: Mapping[str, torch.Tensor], device: torch.device
) -> float:
    """The largest difference from the CPU's output, as a share of its largest value."""
    expected = model.eval()(**inputs)[0]
    model.to(device)
    actual = model(**{name: tensor.to(device) for name, tensor in inputs.items()})[0].cpu()
    return ((actual - expected).abs().max() / expected.abs().max()).item()


def main() -> None:
    for name, model, inputs in models():
        error = relative_error(model, inputs, pyxc.device())
        print(f"{name} differs from the CPU by {error:.1e} of its largest output")
    print(pyxc.metrics.report())


if __name__ == "__main__":
    main()

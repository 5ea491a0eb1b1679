"""The widths at which the benchmarks export a language model."""

from collections.abc import Callable
from typing import Any

import torch
import transformers as hf
from torch import nn
from torchao import quantization as ao
from torchao.quantization.granularity import PerAxis, PerGroup

_GROUPS, _ROWS = PerGroup(32), PerAxis(0)


def _quantized(linear: Any, table: Any) -> Callable[[nn.Module], None]:
    """The table gets the codes that the head does, so the two are still stored once."""

    def quantize(model: nn.Module) -> None:
        ao.quantize_(model, linear)
        ao.quantize_(model, table, lambda layer, _: isinstance(layer, nn.Embedding))

    return quantize


_INT8, _INT4 = (
    ao.IntxWeightOnlyConfig(torch.int8, _ROWS),
    ao.IntxWeightOnlyConfig(torch.int4, _GROUPS),
)
WIDTHS: dict[str, Callable[[nn.Module], object]] = {
    "float32": lambda model: model,
    "bfloat16": lambda model: model.to(torch.bfloat16),
    "int8": _quantized(ao.Int8DynamicActivationIntxWeightConfig(torch.int8, _ROWS), _INT8),
    "int4": _quantized(ao.Int8DynamicActivationIntxWeightConfig(torch.int4, _GROUPS), _INT4),
    "int8-weights": _quantized(_INT8, _INT8),
    "int4-weights": _quantized(_INT4, _INT4),
}


def model_at(name: str, width: str) -> nn.Module:
    model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    WIDTHS[width](model)
    return model

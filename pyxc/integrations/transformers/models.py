"""How any Hugging Face model is set up for an export, and how it is called."""

import contextlib
import copy
import inspect
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor, nn
from transformers import Cache, PreTrainedModel

from pyxc.errors import ExportError


class EntryPoint(NamedTuple):
    """Its argument is `[1, n]`, where the size named `axis` is at most `longest`."""

    function: Callable[[Tensor], Tensor | None]
    example: Tensor
    axis: str
    longest: int


@contextlib.contextmanager
def for_inference(model: PreTrainedModel) -> Iterator[PreTrainedModel]:
    """A copy that shares the model's parameters, and that may be changed freely."""
    _require_exportable(model)
    model = copy.deepcopy(model, {id(each): each for each in model.parameters()}).eval()
    for part in model.modules():
        if isinstance(part, PreTrainedModel):
            # The default is SDPA, where that can do all that the model's attention does.
            part.set_attn_implementation(part.get_correct_attn_implementation(None))
    # The other ways loop over the experts that the data has chosen.
    model.set_experts_implementation("batched_mm")
    model.get_output_embeddings().register_forward_pre_hook(_last_position)
    # Without this, the cache is copied for each query head that shares it.
    with mock.patch.dict(os.environ, TRANSFORMERS_SDPA_FORCE_GQA="1"), torch.no_grad():
        yield model


def next_logits(model: PreTrainedModel, cache: Cache, **inputs: Any) -> Tensor:
    """Adds the inputs' tokens to `cache`, and scores each token that could come next."""
    keyword = (
        "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    )
    logits: Tensor = model(**inputs, **{keyword: cache}, use_cache=True, return_dict=True).logits
    return logits[0, -1].float()


def _last_position(head: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0][..., -1:, :]


def _require_exportable(model: Any) -> None:
    name = type(model).__name__
    if not isinstance(model, PreTrainedModel):
        raise ExportError(f"the model must be a PreTrainedModel, not {name}")
    if not model.can_generate() or model.get_output_embeddings() is None:
        raise ExportError(
            f"{name} does not generate text; load the model with its head, as "
            "AutoModelForCausalLM does, or use pyxc.export"
        )
    if model.device.type != "cpu":
        raise ExportError(f"{name} is on {model.device}; move it to the CPU")

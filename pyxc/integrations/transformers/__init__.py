"""Exports a Hugging Face model that generates text, with its key-value cache as state."""

import os
from collections.abc import Sequence

import torch
from torch.export import Dim
from transformers import PreTrainedModel

import pyxc
from pyxc.integrations.transformers.causal import CausalModel
from pyxc.integrations.transformers.modes import for_inference

__all__ = ["export"]


def export(
    model: PreTrainedModel,
    path: str | os.PathLike[str],
    *,
    context: int,
    targets: Sequence[str] = ("cpu",),
) -> None:
    """Compiles `model` into a folder that `pyxc.load` reads. It holds up to `context` tokens."""
    with for_inference(model):
        ids = torch.arange(min(context, 4))[None]
        shapes = ({1: Dim("tokens", max=context)},)
        pyxc.export(
            CausalModel(model, context), (ids,), path, dynamic_shapes=shapes, targets=targets
        )

"""Exports a Hugging Face model that generates text, with its key-value cache as state."""

import os
import re
from collections.abc import Sequence

from torch.export import Dim
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from transformers import PreTrainedModel

import pyxc
from pyxc.errors import ExportError, SettingError
from pyxc.integrations.transformers import trials
from pyxc.integrations.transformers.causal import CausalModel
from pyxc.integrations.transformers.encoder_decoder import EncoderDecoder
from pyxc.integrations.transformers.models import for_inference

__all__ = ["export"]

# PyTorch calls such sizes u0, u1 and so on. The usual remedy would be to edit `transformers`.
_SIZE_FROM_DATA = re.compile(r"\bu\d+\b|depends on data|known only at run time")


def export(
    model: PreTrainedModel,
    path: str | os.PathLike[str],
    *,
    context: int,
    targets: Sequence[str] = ("cpu",),
) -> None:
    """Compiles `model` into a folder that `pyxc.load` reads, with a cache of `context` tokens.

    For a causal model, `module(ids)` takes new tokens as int64 `[1, n]`, and gives the logits of
    the token that follows. An encoder-decoder has `module.encode(source)` and `module.decode(ids)`.
    """
    if not isinstance(context, int) or context < 2:
        raise SettingError(f"context must be an integer of at least 2, not {context!r}")
    with for_inference(model) as copy:
        kind = EncoderDecoder if copy.config.is_encoder_decoder else CausalModel
        with trials.explaining(f"{type(model).__name__} cannot run with a cache of fixed size"):
            module = kind(copy, context)
        entries = module.entry_points()
        try:
            pyxc.export(
                {name: each.function for name, each in entries.items()},
                {name: (each.example,) for name, each in entries.items()},
                path,
                dynamic_shapes={
                    name: ({1: Dim(each.axis, max=each.longest)},) for name, each in entries.items()
                },
                targets=targets,
            )
        except GuardOnDataDependentSymNode as error:
            raise ExportError(
                f"{type(model).__name__} branches in Python on the position or on other data, as "
                "dynamic RoPE scaling does, so one graph cannot serve every call"
            ) from error
        except (ExportError, RuntimeError) as error:
            if not _SIZE_FROM_DATA.search(str(error)):
                raise
            raise ExportError(
                f"{type(model).__name__} makes a tensor whose size depends on the position or on "
                "other data, so one graph cannot serve every call"
            ) from error

"""Runs a model in PyTorch before its export, to refuse one that a fixed cache would not serve."""

import contextlib
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from transformers import PreTrainedModel

from pyxc.capture.fx.exporting.near_ties import Spread
from pyxc.errors import ExportError
from pyxc.integrations.transformers.caches import KeyValueCache

# The sizes of the calls of a trial: a prompt, one token, and several after those.
_STEPS = [4, 5]
_TOKENS = 8


def some_tokens(model: PreTrainedModel, most: int) -> Tensor:
    vocabulary = model.config.get_text_config(decoder=True).vocab_size
    generator = torch.Generator().manual_seed(0)
    return torch.randint(vocabulary, (1, min(most, _TOKENS)), generator=generator)


def steps_of(ids: Tensor) -> list[Tensor]:
    return [each for each in ids.tensor_split(_STEPS, dim=1) if each.numel()]


def require_same(
    got: list[Tensor], wanted: list[Tensor], again: Callable[[], list[Tensor]], dtype: torch.dtype
) -> None:
    """Finds a model that takes a cache's size for its length, or has state outside the cache.

    `again` computes what is `wanted` afresh, which shows how quantizing magnifies rounding.
    """
    ours, theirs = torch.stack(got), torch.stack(wanted)
    if not theirs.isfinite().all():
        raise ExportError(f"the model's own logits are not finite in {dtype}")
    # The sums of attention are longer, so they round differently.
    tolerance = max(1e-2, 16 * torch.finfo(dtype).eps)
    is_near = (ours - theirs).norm() <= tolerance * theirs.norm()
    if not (is_near or Spread(lambda: {0: torch.stack(again())}).covers(0, ours, theirs)):
        raise ExportError(
            "the model gives other logits with a cache of fixed size than with its own"
        )


def reach_the_end(decode: Callable[[Tensor], Tensor], cache: KeyValueCache) -> None:
    cache.position.fill_(cache.capacity - 1)
    with explaining(f"a context of {cache.capacity} tokens is beyond the model's positions"):
        decode(torch.zeros(1, 1, dtype=torch.int64))
    cache.clear()


@contextlib.contextmanager
def explaining(meaning: str) -> Iterator[None]:
    """Says what an error from deep in the model means."""
    try:
        yield
    except (ExportError, MemoryError):
        raise
    except Exception as error:
        raise ExportError(f"{meaning}: it raises {error!r}") from error

"""How far a right result may lie from PyTorch's if the model quantizes its activations.

A last bit decides which way a value near a tie rounds. The code then moves by a whole step, which
moves further codes in the next layer. No fixed tolerance fits that, so PyTorch runs the model again
with such values rounded the other way, and shows how much it matters.
"""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, TypeVar

import torch

from pyxc.capture.core import torch_internals
from pyxc.capture.execution.checking import TOLERANCES
from pyxc.lower.aten.registry import aten

Key = TypeVar("Key")

# One run may change a small result by next to nothing, by chance.
_RUNS = 8
_MARGIN = 3
# Of the result's own norm. Beyond this the comparison would show nothing.
_LOOSEST = 0.5
# In steps.
_WIDEST_REACH = 0.25


class Spread(Generic[Key]):
    """`run` gives PyTorch's outputs. It is called only when a result needs it."""

    def __init__(self, run: Callable[[], Mapping[Key, torch.Tensor]]) -> None:
        self._run = run
        self._flipped = functools.cache(self._with_flips)

    def covers(self, key: Key, got: torch.Tensor, wanted: torch.Tensor) -> bool:
        """Whether neither the largest error nor their norm is much above that of a flipped run."""
        error = _distances(got, wanted)
        if not error.norm() <= _LOOSEST * _widened(wanted).abs().nan_to_num(0, 0, 0).norm():
            return False
        noises = (_distances(each[key], wanted).nan_to_num(0, 0, 0) for each in self._runs())
        return any(
            error.max() <= _MARGIN * each.max() and error.norm() <= _MARGIN * each.norm()
            for each in noises
        )

    def _runs(self) -> Iterator[Mapping[Key, torch.Tensor]]:
        for seed in range(_RUNS):
            if (outputs := self._flipped(seed)) is None:
                return
            yield outputs

    def _with_flips(self, seed: int) -> Mapping[Key, torch.Tensor] | None:
        try:
            with _FlippingTies(seed) as mode:
                outputs = self._run()
        except (IndexError, RuntimeError):
            # A rounded number may be an index.
            return None
        return outputs if mode.met_ties else None


def _widened(x: torch.Tensor) -> torch.Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float64))


def _distances(got: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    same = (got == wanted) | (got.isnan() & wanted.isnan())
    return (_widened(got) - _widened(wanted)).abs().masked_fill(same, 0)


class _FlippingTies(torch_internals.DispatchMode):
    """Rounds values near a tie to their other neighbor: all with seed 0, and else a random half."""

    supports_higher_order_operators = True

    def __init__(self, seed: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.met_ties = False
        self._share = 0.5 if seed else 1.0
        self._generator = torch.Generator().manual_seed(seed)
        # That of the narrowest floats so far, whose errors the later ones inherit.
        self._tolerance = 0.0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for each in filter(torch.is_tensor, args):
            self._tolerance = max(self._tolerance, TOLERANCES.get(each.dtype, 0))
        if op in (aten.round.default, aten.round_.default) and args[0].is_floating_point():
            rounded = self._round(args[0])
            return rounded if op is aten.round.default else args[0].copy_(rounded)
        # A mode is off while it serves a call, so turn it on for the kernels and regions inside.
        if kernel := torch_internals.python_kernel(op):
            return self._inside(kernel)(*args, **kwargs)
        return op(*(self._inside(x) if inspect.isfunction(x) else x for x in args), **kwargs)

    def _inside(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return call

    def _round(self, x: torch.Tensor) -> torch.Tensor:
        nearest = x.round()
        peak = float(x.abs().nan_to_num(0, 0, 0).max()) if x.numel() else 0
        is_near = (x - nearest).abs() >= 0.5 - min(self._tolerance * peak, _WIDEST_REACH)
        self.met_ties |= bool(is_near.any())
        flips = is_near & (torch.rand(x.shape, generator=self._generator) < self._share)
        return torch.where(flips, nearest + (x - nearest).sign(), nearest)

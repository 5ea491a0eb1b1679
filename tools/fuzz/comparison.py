"""Whether results are right, given how far rounding alone can move each element."""

from contextlib import suppress

import torch

from tools.fuzz import rounding
from tools.fuzz.programs import Program, Results

# An element may be this many times further from the float64 result than any reference run is.
_SLACK = 4
# Most results pass after a few perturbed runs. A rare flip of a comparison takes many to show.
_RUNS = (0, 2, 8, 48)


class Reference:
    """What a program's results may be."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.eager, rounded = rounding.eager_run(program)
        self._runs = 0
        self._centers = {name: _numbers(self.eager[name]) for name in rounded}
        # It may raise where the program does not, such as on a divisor that now truncates to 0.
        with suppress(RuntimeError):
            wide = rounding.float64_run(program) if rounded else {}
            self._centers = {name: _numbers(wide[name]) for name in rounded}
        self._spreads = {name: self._distance(name, self.eager[name]) for name in rounded}

    def difference(self, results: Results) -> tuple[str, str] | None:
        """The name of a result that is wrong, and what is wrong with it."""
        for name, got in results.items():
            want = self.eager[name]
            if (got.dtype, got.shape) != (want.dtype, want.shape):
                return name, f"is {_type(got)}, not {_type(want)}"
            for runs in _RUNS if name in self._spreads else (0,):
                self._perturb(runs)
                wrong = self._wrong(name, got)
                if not wrong.any():
                    break
            else:
                at = tuple(wrong.nonzero()[0].tolist()[: got.dim()])
                return name, (
                    f"is {got[at].item()} at {list(at)}, not {want[at].item()}; "
                    f"{int(wrong.sum())} of {wrong.numel()} numbers differ"
                )
        return None

    def _wrong(self, name: str, got: torch.Tensor) -> torch.Tensor:
        differs = ~_same(_numbers(got), _numbers(self.eager[name]))
        if name not in self._spreads:
            return differs
        spread = self._spreads[name]
        if not rounding.is_inexact(got):
            return differs & (spread == 0)
        limits = torch.finfo(got.dtype)
        size = self._centers[name].abs().nan_to_num(0, 0, 0)
        allowed = _SLACK * (spread + limits.eps * size) + limits.tiny
        # Only an element that overflows or is NaN in some reference run may do so here.
        distance = self._distance(name, got)
        return differs & spread.isfinite() & (distance.isinf() | (distance > allowed))

    def _distance(self, name: str, x: torch.Tensor) -> torch.Tensor:
        """From the float64 result. It is infinite if just one of the two is NaN."""
        numbers, center = _numbers(x), self._centers[name]
        gap = (numbers.double() - center.double()).abs().nan_to_num(torch.inf, torch.inf)
        if not rounding.is_inexact(x):
            gap = gap.clamp_min(1)
        gap = gap.masked_fill(_same(numbers, center), 0)
        if x.is_complex():
            # Which part of a complex infinity is NaN is left open.
            gap = gap.masked_fill(~center.isfinite().all(-1, keepdim=True), torch.inf)
            gap = gap.amax(-1, keepdim=True).expand_as(gap)
        return gap

    def _perturb(self, runs: int) -> None:
        for seed in range(self._runs, runs):
            self._runs = seed + 1
            with suppress(RuntimeError):
                results = rounding.perturbed_run(self._program, seed)
                for name, spread in self._spreads.items():
                    self._spreads[name] = spread.maximum(self._distance(name, results[name]))


def _numbers(x: torch.Tensor) -> torch.Tensor:
    if x.is_complex():
        return torch.view_as_real(x.resolve_conj().to(torch.complex128))
    return x.double() if x.is_floating_point() else x.long()


def _same(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return (first == second) | (first.isnan() & second.isnan())


def _type(x: torch.Tensor) -> str:
    return f"{x.dtype}{list(x.shape)}"

"""Measures each unary `float32` function against `float64`, over all exponents.

    python -m tools.checks.accuracy [--target TARGET] [FUNCTION...]

It prints the largest error in units of the last place (ulps), for pyxc and for the CPU, and counts
the arguments at which pyxc has reached one of the function's limits while the CPU has not.
"""

import functools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import special
from torch.nn import functional as F

import pyxc
from tools import benchmark_options
from tools.benchmarks.report import print_table

Function = Callable[[torch.Tensor], torch.Tensor]

_FLOAT32 = torch.finfo(torch.float32)
_EDGE_FLOATS = 2


def _named(module: object, names: str) -> dict[str, Function]:
    return {name: getattr(module, name) for name in names.split()}


FUNCTIONS = {
    **_named(torch, "sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10 log1p logit"),
    **_named(torch, "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh sinc"),
    **_named(torch, "sigmoid erf erfc erfinv lgamma digamma"),
    **_named(F, "softplus logsigmoid softsign tanhshrink elu selu silu mish gelu hardswish"),
    "gelu_tanh": functools.partial(F.gelu, approximate="tanh"),
    **_named(special, "erfcx ndtr log_ndtr ndtri entr i0 i0e i1 i1e"),
}

# PyTorch defines these by a difference or a rounded argument, so its error and ours are relative
# to this size, where that is larger than the result.
_SCALES: dict[str, Function] = {
    **dict.fromkeys(["tanhshrink", "gelu", "gelu_tanh"], torch.abs),
    **dict.fromkeys(["logit", "ndtr", "sinc"], torch.ones_like),
}


class Accuracy(NamedTuple):
    ulps: float
    worst_at: float
    cpu_ulps: float
    # The arguments at which the result is a limit too early, or is NaN where the CPU's is not.
    early: torch.Tensor


def arguments(per_exponent: int = 64) -> torch.Tensor:
    """Every normal exponent, a fine grid over the range where functions saturate, and near 1."""
    generator = torch.Generator().manual_seed(0)
    significands = 1 + torch.rand(254, per_exponent, generator=generator)
    spread = significands.double() * 2.0 ** torch.arange(-126, 128).double()[:, None]
    grid = torch.linspace(0, 130, 520 * per_exponent + 1)
    steps = 2.0 ** torch.linspace(-24, -1, 4 * per_exponent)
    ends = torch.tensor([_FLOAT32.tiny, _FLOAT32.max, math.inf])
    sizes = torch.cat([spread.flatten().float(), grid, 1 - steps, 1 + steps, ends])
    return torch.cat([sizes, -sizes])


def _limits(function: Function) -> torch.Tensor:
    at_the_ends = function(torch.tensor([-math.inf, math.inf]))
    return torch.cat([at_the_ends, torch.tensor([0, -math.inf, math.inf])])


def _around_saturation(function: Function, x: torch.Tensor, count: int = 64) -> torch.Tensor:
    """The floats on both sides of the first and last places where the CPU leaves a limit."""
    x, limits = x.sort().values, _limits(function)
    is_limit = torch.isin(function(x), limits)
    edges = (is_limit[1:] != is_limit[:-1]).nonzero().flatten()
    if not len(edges):
        return torch.ones(4 * count)
    low, high = x[edges[[0, -1]]], x[edges[[0, -1]] + 1]
    starts_at_limit = torch.isin(function(low), limits)
    for _ in range(32):
        middle = low / 2 + high / 2
        is_low = torch.isin(function(middle), limits) == starts_at_limit
        low, high = torch.where(is_low, middle, low), torch.where(is_low, high, middle)
    bits = low.view(torch.int32)[:, None] + torch.arange(-count, count, dtype=torch.int32)
    around = bits.view(torch.float32).flatten()
    return torch.where(around.abs() >= _FLOAT32.tiny, around, 1)


def _ulps(got: torch.Tensor, exact: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    """Denormal numbers flush to zero, so an error below the least normal one does not count."""
    top = 2.0**128
    got, exact = got.double().clamp(-top, top), exact.clamp(-top, top)
    size = exact.abs().maximum(scale).clamp(_FLOAT32.tiny, top)
    last_place = _FLOAT32.eps * 2.0 ** size.log2().floor()
    error = (got - exact).abs()
    ulps = torch.where(error <= _FLOAT32.tiny, 0, error / last_place)
    return torch.where(got.isnan() & exact.isnan(), 0, ulps.nan_to_num(math.inf, math.inf))


def _judged(name: str, x: torch.Tensor, got: torch.Tensor) -> Accuracy:
    function, scale = FUNCTIONS[name], _SCALES.get(name, torch.zeros_like)(x)
    cpu, exact, limits = function(x), function(x.double()), _limits(function)
    # Where the CPU overflows on the way to 0, infinity or NaN, pyxc may do the same.
    is_same = (got == cpu) | (got.isnan() & cpu.isnan())
    is_comparable = ~(is_same & ((cpu == 0) | ~cpu.isfinite())) & ~(exact.isnan() & x.isinf())
    ours, theirs = (torch.where(is_comparable, _ulps(each, exact, scale), 0) for each in (got, cpu))
    is_early = torch.isin(got, limits) & ~torch.isin(cpu, limits) & (got != exact.float())
    is_early &= cpu.abs() >= 2 * _FLOAT32.tiny
    # Right at the edge, the last bit of either side's rounding decides.
    for nudge in (-_EDGE_FLOATS, _EDGE_FLOATS):
        is_early &= function((x.view(torch.int32) + nudge).view(torch.float32)) != got
    early = x[(is_early | (got.isnan() & ~exact.isnan())) & ~cpu.isnan()]
    return Accuracy(ours.max().item(), x[ours.argmax()].item(), theirs.max().item(), early)


def measure(names: Iterable[str], device: torch.device, x: torch.Tensor) -> dict[str, Accuracy]:
    """All the functions run as one graph."""
    inputs = {name: torch.cat([x, _around_saturation(FUNCTIONS[name], x)]) for name in names}
    results = {name: FUNCTIONS[name](each.to(device)) for name, each in inputs.items()}
    return {name: _judged(name, inputs[name], results[name].cpu()) for name in inputs}


def main() -> None:
    parser = benchmark_options.parser(__doc__)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("functions", nargs="*", metavar="FUNCTION", help=", ".join(FUNCTIONS))
    options = parser.parse_args()
    if unknown := set(options.functions) - set(FUNCTIONS):
        parser.error(f"no function is called {min(unknown)}")
    pyxc.config.execution, pyxc.config.fallback = "compiled", "error"
    found = measure(options.functions or FUNCTIONS, pyxc.device(options.target), arguments())
    rows = []
    for name, (ulps, worst_at, cpu_ulps, early) in found.items():
        span = f"{len(early)}, from {early.min():.7g} to {early.max():.7g}" if len(early) else "0"
        rows.append([f"`{name}`", f"{ulps:.3g}", f"{worst_at:.7g}", f"{cpu_ulps:.3g}", span])
    print_table(["Function", "pyxc, ulps", "At", "CPU, ulps", "Limits reached early"], rows)


if __name__ == "__main__":
    main()

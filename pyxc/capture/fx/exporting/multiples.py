"""Finds the sizes that a trace allows only in steps, such as a U-Net's multiples of 16.

Written as `16 * n`, such a size is plainly equal to `2 * (size // 2)`, as the trace assumed.
"""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

import sympy

from pyxc.capture.fx.symbolic_sizes import as_dim
from pyxc.errors import Unsupported
from pyxc.ir.dims import Dim, resolve, symbols_in

_LONGEST_STEP = 256


def steps_of(facts: Iterable[Any], example: Mapping[str, int]) -> dict[str, int]:
    """For each symbol, the distance between the values that satisfy the equations among `facts`."""
    zeros: list[Dim] = []
    for fact in facts:
        with contextlib.suppress(Unsupported):
            if isinstance(fact, sympy.Eq):
                zeros.append(as_dim(fact.lhs) - as_dim(fact.rhs))
    zeros = [each for each in zeros if symbols_in(each) <= example.keys()]
    return {
        name: _step(name, [each for each in zeros if name in symbols_in(each)], example)
        for name in example
    }


def _step(name: str, zeros: list[Dim], example: Mapping[str, int]) -> int:
    def allowed(sizes: Mapping[str, int], most: int) -> list[int]:
        """The distances from the example's value."""
        return [by for by in range(most + 1) if _hold(zeros, {**sizes, name: example[name] + by})]

    if not zeros or len(found := allowed(example, 2 * _LONGEST_STEP)) < 3:
        return 1
    step = found[1]
    # With other values for the other sizes, this one may be free, as in `height * width % 2 == 0`.
    for other in set().union(*map(symbols_in, zeros)) - {name}:
        for value in range(example[other], example[other] + step + 1):
            found += allowed({**example, other: value}, step)
    return 1 if any(by % step for by in found) else step


def _hold(zeros: list[Dim], sizes: Mapping[str, int]) -> bool:
    try:
        return not any(resolve(each, sizes) for each in zeros)
    except ZeroDivisionError:
        return False

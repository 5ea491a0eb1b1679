"""The inputs that `--check` runs a graph on."""

import math
from typing import NamedTuple

import numpy as np

from pyxc.ir.dims import symbols_in
from pyxc.ir.dtypes import Array, DType, Kind
from pyxc.ir.graph import Graph

MAX_ELEMENTS = 2**27

_SPECIAL_FLOATS = [0.0, -0.0, 1.0, -1.0, math.inf, -math.inf, math.nan]


class Trial(NamedTuple):
    """How one set of inputs is drawn."""

    symbol_sizes: range
    integers: range
    is_positive: bool = False
    has_special_values: bool = False


# This trial passes index checks and suits logarithms. The others look for edge cases.
_TAME = Trial(range(8, 17), range(2), is_positive=True)

TRIALS = (
    _TAME,
    Trial(range(2, 8), range(1, 4)),
    Trial(range(1, 4), range(-8, 9)),
    *[Trial(range(2, 8), range(-8, 9), has_special_values=True)] * 3,
)


def draw_inputs(
    graph: Graph, trial: Trial, tameness: float, random: np.random.Generator
) -> list[Array]:
    """`tameness` is the chance that an integer input holds only 0 and 1, whatever the trial."""
    names = {name for type_ in graph.input_types for dim in type_.shape for name in symbols_in(dim)}
    sizes = {name: int(random.choice(trial.symbol_sizes)) for name in sorted(names)}
    for value in [*graph.inputs, *(result for node in graph.walk() for result in node.results)]:
        if math.prod(value.type.resolved_shape(sizes)) > MAX_ELEMENTS:
            raise ValueError(f"{value.type} has more than {MAX_ELEMENTS:,} elements")
    inputs = []
    for type_ in graph.input_types:
        is_tame = type_.dtype.kind is Kind.INTEGER and random.random() < tameness
        shape = type_.resolved_shape(sizes)
        inputs.append(_draw(type_.dtype, shape, _TAME if is_tame else trial, random))
    return inputs


def nudged(array: Array, random: np.random.Generator) -> Array:
    """Perturbs the last bits of each float. Special values stay exact."""
    if DType.of(array).is_complex:
        pairs = np.ascontiguousarray(array).view(array.real.dtype)
        return nudged(pairs, random).view(array.dtype).reshape(array.shape)
    if not DType.of(array).is_float:
        return array
    bits = array.view(f"i{array.itemsize}")
    # One ULP would leave most roundings unchanged, but 16-bit floats cannot spare more.
    most = 1 if array.itemsize < 4 else 16
    steps = random.integers(-most, most + 1, array.shape, bits.dtype)
    moved = np.asarray(bits + steps).view(array.dtype)
    return np.where(np.isfinite(array) & ~np.isin(array, _SPECIAL_FLOATS), moved, array)


def _draw(dtype: DType, shape: tuple[int, ...], trial: Trial, random: np.random.Generator) -> Array:
    if dtype.kind is Kind.BOOL:
        return dtype.cast(random.integers(2, size=shape))
    if dtype.kind is Kind.INTEGER:
        values = random.choice(trial.integers, shape)
        special = [dtype.lowest, dtype.highest]
    else:
        values = random.uniform(0.1, 1, shape) if trial.is_positive else random.normal(size=shape)
        if dtype.is_complex:
            values = values + 1j * random.normal(size=shape)
        special = _SPECIAL_FLOATS
    if trial.has_special_values:
        values = np.where(random.random(shape) < 0.5, random.choice(special, shape), values)
    return dtype.cast(values)

"""A program while it is drawn. Each line runs on the CPU at once, which says if it is valid."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from tools.fuzz.programs import HEADER

T = TypeVar("T")

FLOATS = (torch.float32,) * 5 + (torch.float64, torch.float16, torch.bfloat16)
INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
DTYPES = FLOATS * 2 + INTEGERS + (torch.bool, torch.bool, torch.complex64, torch.complex128)
MAX_ELEMENTS = 300_000

_SMALL = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8)
# Around the widths of vectors, tiles and workgroups, and the length at which long sums are split.
_MEDIUM = (9, 12, 15, 16, 17, 24, 31, 32, 33, 37, 64, 65)
_LARGE = (127, 128, 257, 513, 1000, 1024, 2049, 4099, 70_001)


class Rejected(Exception):
    """The op that was drawn does not suit the tensors at hand."""


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    value: torch.Tensor

    def __str__(self) -> str:
        return self.name

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.value.shape)

    @property
    def rank(self) -> int:
        return self.value.dim()

    @property
    def dtype(self) -> torch.dtype:
        return self.value.dtype


class Draft:
    def __init__(self, rng: random.Random) -> None:
        self.rng = rng
        self.setup: list[str] = []
        self.body: list[str] = []
        self.leaves: list[str] = []
        # The tensors that later lines may use.
        self.pool: list[Variable] = []
        self.has_gradients = self.chance(0.35)
        self._names: dict[str, Any] = {}
        exec(HEADER, self._names)

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def one_of(self, *choices: T) -> T:
        return self.rng.choice(choices)

    def size(self) -> int:
        return self.rng.choice(self.rng.choices([_SMALL, _MEDIUM, (0,)], [75, 24, 1])[0])

    def shape(self, rank: int | None = None) -> tuple[int, ...]:
        rank = self.one_of(0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5) if rank is None else rank
        while True:
            sizes = [self.size() for _ in range(rank)]
            if sizes and self.chance(0.2):
                sizes[self.rng.randrange(rank)] = self.rng.choice(_LARGE)
            if math.prod(sizes) <= MAX_ELEMENTS:
                return tuple(sizes)

    def axis(self, x: Variable) -> int:
        return self.rng.randrange(-x.rank, x.rank)

    def axes(self, x: Variable) -> list[int]:
        return sorted(self.rng.sample(range(x.rank), self.rng.randint(1, x.rank)))

    def scalar(self, x: Variable) -> float:
        if not (x.dtype.is_floating_point or x.dtype.is_complex):
            return self.one_of(0, 1, 2, 3, 7, 100, -1, -3)
        return self.one_of(0.0, 1.0, -1.0, 2, 0.5, 0.1, -2.5, 3.0, 1e-3, 17.3)

    def pick(self, suits: Callable[[Variable], object] = lambda x: True) -> Variable:
        """Mostly a recent tensor, so that ops chain, but any may be used again."""
        found = [each for each in self.pool if suits(each)]
        if not found:
            raise Rejected
        return found[-1] if self.chance(0.6) else self.rng.choice(found)

    def operand(self, shape: Sequence[int], dtype: torch.dtype) -> Variable:
        """A tensor of that type: an earlier one, a transposed input, or a plain one."""
        found = [each for each in self.pool if (each.shape, each.dtype) == (tuple(shape), dtype)]
        if found and self.chance(0.6):
            return self.rng.choice(found)
        if len(shape) > 1 and self.chance(0.2):
            return self.let(f"{self.data((*shape[:-2], shape[-1], shape[-2]), dtype)}.mT")
        return self.data(shape, dtype)

    def partner(self, x: Variable, dtype: torch.dtype | None = None) -> Variable:
        """A tensor that broadcasts to `x`."""
        shape = x.shape
        if self.chance(0.4):
            kept = shape[self.rng.randint(0, x.rank) :]
            shape = tuple(1 if self.chance(0.3) else size for size in kept)
        return self.operand(shape, dtype or x.dtype)

    def data(self, shape: Sequence[int], dtype: torch.dtype) -> Variable:
        if math.prod(shape) > MAX_ELEMENTS:
            raise Rejected
        sized = f"{tuple(shape)}, {self._generator()}"
        if dtype == torch.bool:
            text = f"torch.rand({sized}) < {self.one_of(0.1, 0.5, 0.5, 0.9)}"
        elif dtype in INTEGERS:
            limits = torch.iinfo(dtype)
            low, high = self.one_of((max(limits.min, -9), 10), (1, 5), (limits.min, limits.max))
            text = f"torch.randint({low}, {high}, {sized}, dtype={dtype})"
        elif self.chance(0.15):
            # Few values, for ties and exact zeros.
            text = f"(torch.randint(-4, 5, {sized}) / 2).to({dtype})"
        else:
            scale = self.one_of("", "", "", "", " * 10", " * 1000", " * 0.01")
            text = f"torch.randn({sized}, dtype={dtype}){scale}"
        x = self._input(text)
        if self.has_gradients and (dtype in FLOATS or dtype.is_complex) and self.chance(0.7):
            x.value.requires_grad_()
            self.leaves.append(x.name)
        self.pool.append(x)
        return x

    def indices(self, size: int, shape: Sequence[int], negative: bool = False) -> Variable:
        """They stay out of the pool, where a write could put them out of range."""
        if not size or math.prod(shape) > MAX_ELEMENTS:
            raise Rejected
        low = -size if negative else 0
        return self._input(f"torch.randint({low}, {size}, {tuple(shape)}, {self._generator()})")

    def distinct_indices(self, size: int) -> Variable:
        """For writes, whose order is undefined where indices repeat."""
        count = self.rng.randint(min(1, size), size)
        return self._input(f"torch.randperm({size}, {self._generator()})[:{count}]")

    def let(self, expression: str) -> Variable:
        name = f"v{len(self.body)}"
        value = self._evaluate(expression)
        if value.numel() > MAX_ELEMENTS or value.dtype not in DTYPES:
            raise Rejected
        # NaN spreads, and would hide what later lines do.
        if value.numel() and value.isnan().sum() > value.numel() / 4 and self.chance(0.9):
            raise Rejected
        self._names[name] = value
        self.body.append(f"{name} = {expression}")
        self.pool.append(Variable(name, value))
        return self.pool[-1]

    def write(self, statement: str) -> None:
        try:
            exec(statement, self._names)
        except (RuntimeError, IndexError, ValueError, TypeError) as error:
            raise Rejected from error
        self.body.append(statement)

    def _evaluate(self, expression: str) -> torch.Tensor:
        try:
            value: torch.Tensor = eval(expression, self._names)
        except (RuntimeError, IndexError, ValueError, TypeError) as error:
            raise Rejected from error
        return value

    def _generator(self) -> str:
        return f"generator=seeded({self.rng.randrange(1000)})"

    def _input(self, expression: str) -> Variable:
        name = f"x{len(self.setup)}"
        self._names[name] = self._evaluate(expression)
        self.setup.append(f"{name} = {expression}")
        return Variable(name, self._names[name])

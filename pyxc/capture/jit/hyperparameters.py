"""Records an optimizer's arithmetic on Python floats on a tape, which each call reruns.

While a captured optimizer steps, its hyperparameters and step counts are `Traced` floats. So Adam's
bias correction, or any other, needs no special code here.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, Self

import torch

from pyxc.capture.jit.guards import Guards


class Tape:
    """Each register is an input, a constant, or an operator applied to two earlier registers."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self._inputs: list[tuple[int, Callable[[], Any]]] = []
        self._steps: list[tuple[int, Callable[[Any, Any], Any], int, int]] = []
        self._known: dict[tuple[Any, ...], int] = {}
        # Registers that must keep their values, such as the comparisons that chose a branch.
        self._pinned: set[int] = set()
        # Hyperparameters that have not yet been seen to change with the body running.
        self.untried: set[int] = set()
        # Each step count's memory, with its value at the start and how far the function moves it.
        self._counts: dict[int, tuple[Any, float, int]] = {}
        self._advances: list[tuple[Any, float]] = []
        self._optimizers: set[torch.optim.Optimizer] = set()
        self._replaced: list[tuple[dict[str, Any], str, Any, Any]] = []

    def run(self) -> list[Any] | None:
        """The registers for the present inputs. None if those would take another path."""
        values = self.values.copy()
        for register, read in self._inputs:
            values[register] = read()
        try:
            for register, function, first, second in self._steps:
                values[register] = function(values[first], values[second])
        except (ArithmeticError, TypeError):
            return None
        return values if all(values[at] == self.values[at] for at in self._pinned) else None

    def advance_counts(self) -> None:
        for count, by in self._advances:
            count[()] += by

    def apply(self, function: Callable[[Any, Any], Any], first: Any, second: Any) -> Any:
        if not (isinstance(first, int | float) and isinstance(second, int | float)):
            return NotImplemented
        key = (function, self._register_of(first), self._register_of(second))
        if key not in self._known:
            self._known[key] = self._add(function(self.values[key[1]], self.values[key[2]]))
            self._steps.append((self._known[key], *key))
        register = self._known[key]
        if type(self.values[register]) is float:
            return Traced(self, register)
        return self.pin(register)

    def pin(self, register: int) -> Any:
        self._pinned.add(register)
        return self.values[register]

    def before_step(self, optimizer: torch.optim.Optimizer, guards: Guards) -> None:
        if optimizer not in self._optimizers:
            self._optimizers.add(optimizer)
            self._watch(optimizer, guards)
        for group in optimizer.param_groups:
            for name, value in group.items():
                if (traced := self._traced(group, name, value)) is not value:
                    self._replaced.append((group, name, value, traced))
                    group[name] = traced

    def after_step(self) -> None:
        while self._replaced:
            group, name, value, traced = self._replaced.pop()
            if group[name] is traced:
                group[name] = value

    def holds_count(self, tensor: torch.Tensor) -> bool:
        return tensor.data_ptr() in self._counts

    def count(self, tensor: torch.Tensor) -> Any:
        """What `item()` gives for a step count."""
        count, first, register = self._counts[tensor.data_ptr()]
        return Traced(self, register) + (float(count) - first)

    def finish(self) -> None:
        self.after_step()
        self._advances = [
            (count, float(count) - first) for count, first, _ in self._counts.values()
        ]

    def changed_inputs(self) -> bool:
        return any(read() != self.values[at] for at, read in self._inputs if at in self.untried)

    def _watch(self, optimizer: torch.optim.Optimizer, guards: Guards) -> None:
        owner = type(optimizer).__name__
        for name in ("state", "param_groups"):
            guards.add_getter(f"{owner}.{name}", functools.partial(vars(optimizer).get, name))
        guards.add_collection(f"{owner}.param_groups", optimizer.param_groups)
        guards.add_collection(f"{owner}.state", optimizer.state)
        for group in optimizer.param_groups:
            guards.add_collection(f"{owner}'s parameters", group["params"])
            for name, value in group.items():
                if not _is_floats(value):
                    guards.add_getter(f"{owner}'s {name}", functools.partial(group.get, name))
        for state in optimizer.state.values():
            guards.add_collection(f"{owner}'s state", state)
            count = state.get("step")
            if isinstance(count, torch.Tensor) and count.is_cpu and count.is_floating_point():
                memory = count.numpy()
                register = self._add_input(memory.item)
                self._counts[count.data_ptr()] = memory, float(memory), register

    def _traced(self, group: dict[str, Any], name: str, value: Any) -> Any:
        def traced(key: Any, read: Callable[[], Any]) -> Traced:
            if key not in self._known:
                self._known[key] = self._add_input(read)
                self.untried.add(self._known[key])
            return Traced(self, self._known[key])

        if not _is_floats(value):
            return value
        if isinstance(value, float):
            return traced((id(group), name), lambda: float(group[name]))
        readers = (lambda at=at: float(group[name][at]) for at in range(len(value)))
        return type(value)(traced((id(group), name, at), read) for at, read in enumerate(readers))

    def _add(self, value: Any) -> int:
        self.values.append(value)
        return len(self.values) - 1

    def _add_input(self, read: Callable[[], Any]) -> int:
        self._inputs.append((self._add(read()), read))
        return len(self.values) - 1

    def _register_of(self, number: float) -> int:
        if isinstance(number, Traced):
            return number.register
        if (key := (type(number), repr(number))) not in self._known:
            self._known[key] = self._add(number)
        return self._known[key]


def _is_floats(value: Any) -> bool:
    parts = value if type(value) in (tuple, list) else [value]
    return bool(parts) and all(isinstance(each, float) for each in parts)


def _traced_operator(function: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    def apply(self: "Traced", other: Any) -> Any:
        return self.tape.apply(function, *((other, self) if reflected else (self, other)))

    return apply


def _both_ways(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    return _traced_operator(function), _traced_operator(function, reflected=True)


class Traced(float):
    """A float that knows how it was computed."""

    tape: Tape
    register: int

    def __new__(cls, tape: Tape, register: int) -> Self:
        traced = super().__new__(cls, tape.values[register])
        traced.tape, traced.register = tape, register
        return traced

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __lt__, __gt__ = _both_ways(operator.lt)
    __le__, __ge__ = _both_ways(operator.le)
    __eq__, __ne__ = _traced_operator(operator.eq), _traced_operator(operator.ne)
    __hash__ = float.__hash__

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __int__(self) -> int:
        return int(self.tape.pin(self.register))

    def __float__(self) -> float:
        return float(self.tape.pin(self.register))

"""An entry point's named sizes: their bounds, and what else its trace assumed of them."""

import operator
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram

from pyxc.capture.core import torch_internals
from pyxc.capture.fx.symbolic_sizes import as_dim
from pyxc.errors import Unsupported
from pyxc.ir.dims import Dim, Factor, resolve, surely_less
from pyxc.ir.text.terms import is_symbol
from pyxc.runtime.modules import sizes
from pyxc.runtime.modules.manifest import Bounds
from pyxc.runtime.modules.sizes import Expression


class Symbols:
    """`traced` are the arguments as PyTorch saw them, and `given` the example's own."""

    def __init__(self, program: ExportedProgram, traced: list[Any], given: list[Any]) -> None:
        names, self.assumed = torch_internals.size_facts(program, traced)
        pairs = [each for each in zip(traced, given, strict=True) if torch.is_tensor(each[0])]
        dims = [size for tensor, _ in pairs for size in tensor.shape if not isinstance(size, int)]
        self._renamed: dict[Any, Any] = {}
        self.bounds: dict[str, Bounds] = {}
        for root in (root for size in dims for root in size.node.expr.free_symbols):
            if root not in self._renamed:
                name = names.get(root.name, "")
                is_named = is_symbol(name) and name not in self.bounds
                name = name if is_named else root.name
                self._renamed[root] = sympy.Symbol(name, integer=True)
                is_bare = any(size.node.expr == root for size in dims)
                self.bounds[name] = _bounds(program.range_constraints[root], is_named and is_bare)
        self.conditions: list[Expression] = []
        self.example = sizes.solve((self.shape_of(tensor), real.shape) for tensor, real in pairs)

    def dim(self, size: Any) -> Dim:
        if not isinstance(size, int | torch.SymInt):
            raise Unsupported(f"{size} is known only at run time")
        return size if isinstance(size, int) else self._dim(size.node.expr)

    def shape_of(self, tensor: torch.Tensor) -> list[Expression]:
        return [expression_of(self.dim(size)) for size in tensor.shape]

    def knows(self, expression: Any) -> bool:
        """Whether the arguments' sizes decide it."""
        return bool(expression.free_symbols <= self._renamed.keys())

    def assume(self, fact: Any) -> None:
        """Adds a condition that every call of the module checks."""
        # Skip `size != 1`, which often guards only strides. `try_sizes_of_one` tests that case.
        is_not_one = isinstance(fact, sympy.Ne) and fact.lhs.is_Symbol and fact.rhs == 1
        if fact is not sympy.true and not is_not_one:
            self._require(self._condition(fact))

    def _require(self, condition: Expression) -> None:
        if condition not in self.conditions:
            self.conditions.append(condition)

    def _dim(self, expression: Any) -> Dim:
        if not self.knows(expression):
            raise Unsupported("a size depends on data")
        return as_dim(expression.xreplace(self._renamed), self._choose)

    def _choose(self, dims: Sequence[Dim], greatest: bool) -> Dim:
        """A dimension has no `min` or `max`, so the example's choice must hold at every call."""
        chosen = (max if greatest else min)(dims, key=lambda dim: resolve(dim, self.example))
        for other in dims:
            low, high = (other, chosen) if greatest else (chosen, other)
            if not surely_less(low, high + 1):
                self._require(["<=", expression_of(low), expression_of(high)])
        return chosen

    def _condition(self, fact: Any) -> Expression:
        if isinstance(fact, sympy.And | sympy.Or):
            return [type(fact).__name__.lower(), *map(self._condition, fact.args)]
        if not isinstance(fact, sympy.Rel):
            raise Unsupported(f"the trace assumed {fact}, which a call cannot check")
        fact = fact.reversed if fact.rel_op in (">", ">=") else fact
        return [fact.rel_op, *(expression_of(self._dim(side)) for side in fact.args)]


def expression_of(dim: Dim) -> Expression:
    def of_factor(factor: Factor) -> Expression:
        if isinstance(factor, str):
            return factor
        return ["//", expression_of(factor.numerator), expression_of(factor.denominator)]

    def joined(name: str, parts: list[Expression]) -> Expression:
        return parts[0] if len(parts) == 1 else [name, *parts]

    if isinstance(dim, int):
        return dim
    terms = [
        joined("*", [*([scale] if scale != 1 or not factors else []), *map(of_factor, factors)])
        for factors, scale in dim.terms
    ]
    return joined("+", terms)


def _bounds(limits: Any, is_as_given: bool) -> Bounds:
    low = operator.index(limits.lower)
    # `Dim.AUTO` starts at 2 only because the trace leaves 1 out, which the export then tries.
    low = max(low, 1) if is_as_given or low > 2 else 1
    is_bounded = isinstance(limits.upper, sympy.Integer)
    return Bounds(min=low, max=int(limits.upper) if is_bounded else None)

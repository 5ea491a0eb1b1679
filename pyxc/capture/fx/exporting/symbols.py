"""An entry point's named sizes: their bounds, and what else its trace assumed of them."""

import contextlib
import functools
import operator
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves

from pyxc.capture.core import tracing_internals
from pyxc.capture.fx.exporting import multiples, scale_factors
from pyxc.capture.fx.symbolic_sizes import as_dim
from pyxc.errors import Unsupported
from pyxc.ir import shape_env
from pyxc.ir.dims import Dim, Factor, SymbolicDim, resolve, substitute, surely_less, symbol
from pyxc.ir.text.terms import is_symbol
from pyxc.runtime.modules import sizes
from pyxc.runtime.modules.manifest import Bounds
from pyxc.runtime.modules.sizes import Expression


class Symbols:
    """`traced` are the arguments as PyTorch saw them, and `given` the example's own."""

    def __init__(self, program: ExportedProgram, traced: list[Any], given: list[Any]) -> None:
        names, self.assumed = tracing_internals.size_facts(program, traced)
        pairs = [each for each in zip(traced, given, strict=True) if torch.is_tensor(each[0])]
        dims = [size for tensor, _ in pairs for size in tensor.shape if not isinstance(size, int)]
        steps, values = _steps_and_values(self.assumed, pairs)
        self._renamed: dict[Any, Any] = {}
        self.bounds: dict[str, Bounds] = {}
        for root in (root for size in dims for root in size.node.expr.free_symbols):
            if root not in self._renamed:
                name = names.get(root.name, "")
                is_named = is_symbol(name) and name not in self.bounds
                name = name if is_named else root.name
                is_bare = any(size.node.expr == root for size in dims)
                bounds = _bounds(program.range_constraints[root], is_named and is_bare)
                step = 1 if is_named else steps.get(root.name, 1)
                short = -values.get(root.name, 0) % step
                self._renamed[root] = step * sympy.Symbol(name, integer=True) - short
                self.bounds[name] = Bounds(
                    min=(bounds["min"] + short - 1) // step + 1,
                    max=bounds["max"] and (bounds["max"] + short) // step,
                )
        self._conditions: list[Expression] = []
        example = sizes.solve((self.shape_of(tensor), real.shape) for tensor, real in pairs)
        typical = dict.fromkeys(example, shape_env.DEFAULT_SIZE)
        self.env = shape_env.ShapeEnv(example, typical, is_final=True)
        self._require_elements(program.graph_module)

    @property
    def conditions(self) -> list[Expression]:
        """What the trace assumed, and then what the lowerings did that the bounds leave open."""
        from_least = {name: symbol(name) + each["min"] - 1 for name, each in self.bounds.items()}
        guards = (e for e in self.env.guards if not surely_less(0, substitute(e, from_least)))
        return [*self._conditions, *map(_as_condition, sorted(guards, key=str))]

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
        if fact is sympy.true or is_not_one:
            return
        condition: Any = self._condition(fact)
        is_plain = condition[0] in ("==", "<=") and condition[1] == condition[2]
        if not is_plain and condition not in self._conditions:
            self._conditions.append(condition)

    def _require_elements(self, module: torch.fx.GraphModule) -> None:
        """A trace treats an empty tensor apart, so no tensor may become one at other sizes."""
        graphs = (each.graph for each in module.modules() if isinstance(each, torch.fx.GraphModule))
        examples = tree_leaves([node.meta.get("val") for graph in graphs for node in graph.nodes])
        found: Any = (size for x in examples if torch.is_tensor(x) for size in x.shape)
        for size in dict.fromkeys(n.node.expr for n in found if isinstance(n, torch.SymInt)):
            # The call that makes such a size reports it.
            with contextlib.suppress(Unsupported):
                dim = self._dim(size)
                if not surely_less(0, dim) and resolve(dim, self.env.example) > 0:
                    self.env.guards.add(dim)

    def _dim(self, expression: Any) -> Dim:
        if not self.knows(expression):
            raise Unsupported("a size depends on data")
        expression = scale_factors.with_ratios(expression, self.assume)
        return as_dim(expression.xreplace(self._renamed), self._choose)

    def _choose(self, dims: Sequence[Dim], greatest: bool) -> Dim:
        with shape_env.using(self.env):
            return functools.reduce(lambda *pair: shape_env.in_order(*pair)[greatest], dims)

    def _condition(self, fact: Any) -> Expression:
        if isinstance(fact, sympy.And | sympy.Or):
            return [type(fact).__name__.lower(), *map(self._condition, fact.args)]
        if not isinstance(fact, sympy.Rel):
            raise Unsupported(f"the trace assumed {fact}, which a call cannot check")
        fact = fact.reversed if fact.rel_op in (">", ">=") else fact
        return [fact.rel_op, *(expression_of(self._dim(side)) for side in fact.args)]


def _steps_and_values(facts: list[Any], pairs: list[Any]) -> tuple[dict[str, int], dict[str, int]]:
    """By PyTorch's name for each symbol that is the size of an axis."""
    values = {
        size.node.expr.name: value
        for traced, real in pairs
        for size, value in zip(traced.shape, real.shape, strict=True)
        if not isinstance(size, int) and size.node.expr.is_Symbol
    }
    return multiples.steps_of(facts, values), values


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


def _as_condition(guard: Dim) -> Expression:
    """That the guard is positive, with no negative term on either side."""
    slack = guard - 1
    terms = slack.terms if isinstance(slack, SymbolicDim) else ()
    low = -sum(SymbolicDim((term,)) for term in terms if term[1] < 0)
    return ["<=", expression_of(low), expression_of(slack + low)]


def _bounds(limits: Any, is_as_given: bool) -> Bounds:
    low = operator.index(limits.lower)
    # `Dim.AUTO` starts at 2 only because the trace leaves 1 out, which the export then tries.
    low = max(low, 1) if is_as_given or low > 2 else 1
    is_bounded = isinstance(limits.upper, sympy.Integer)
    return Bounds(min=low, max=int(limits.upper) if is_bounded else None)

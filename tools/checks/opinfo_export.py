"""Exports one OpInfo entry with every size dynamic, and compares it with the CPU at other sizes."""

import contextlib
import copy
import functools
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import numpy as np
import sympy
import torch
from torch import Tensor
from torch.testing._internal import common_methods_invocations
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only

import pyxc
from pyxc.capture.fx import exporting
from pyxc.capture.fx.exporting import comparison, tensors
from pyxc.errors import ArgumentError, ExportError
from pyxc.runtime.modules import signatures, trees
from tools.builds import only_one_build
from tools.checks import opinfo
from tools.checks import opinfo_exceptions as exceptions
from tools.checks.opinfo import Verdict
from tools.checks.strictness import no_compile_fallback

SWEEP = "export"
FIXED = "fixed by PyTorch"
_FURTHER_SAMPLES = 6
# From best to worst. An entry gets the worst of its samples' states.
COUNTED = ["dynamic", "ordered", FIXED, "unvaried", "refused by PyTorch", "refused", "failing"]
UNCOUNTED = ["without sizes", "not exported"]
PARTLY = "PyTorch fixes some sizes"

_ORDER_OF_TWO_SIZES = re.compile(r"assumed s\d+( [+-] \d+)? <=? s\d+( [+-] \d+)?, but")

Call = Callable[..., Any]


class _Sample(torch.nn.Module):
    """An entry's call, as a function of the tensors in one sample."""

    def __init__(self, op: Any, sample: Any) -> None:
        super().__init__()
        self.op, self._sample = op, sample
        self._leaves, self._nesting = tree_flatten((sample.input, sample.args, sample.kwargs))
        self.example = [x.detach().contiguous().clone() for x in self._leaves if torch.is_tensor(x)]

    def having(self, given: Sequence[Tensor]) -> Any:
        sample, left = copy.copy(self._sample), iter(given)
        leaves = [next(left) if torch.is_tensor(x) else x for x in self._leaves]
        sample.input, sample.args, sample.kwargs = self._nesting.unflatten(leaves)
        return sample

    def function(self) -> Call:
        def call(given: list[Tensor]) -> Any:
            sample = self.having(given)
            return tree_leaves(self.op.op(sample.input, *sample.args, **sample.kwargs))

        return call

    def forward(self, given: list[Tensor]) -> Any:
        return self.function()(given)

    @property
    def dynamic_shapes(self) -> tuple[list[Any]]:
        """PyTorch cannot vary a size that is 0 or 1 in the example."""
        auto = torch.export.Dim.AUTO
        return ([{axis: auto for axis, n in enumerate(x.shape) if n > 1} for x in self.example],)


def check(name: str, most_samples: int | None) -> Verdict:
    op = opinfo.ENTRIES[name]
    torch.default_generator.manual_seed(0)
    with (
        warnings.catch_warnings(action="ignore"),
        mock.patch("torch.manual_seed", torch.default_generator.manual_seed),
        mock.patch.object(common_methods_invocations, "wrapper_set_seed", opinfo.unseeded),
        only_one_build(),
    ):
        samples = [_Sample(op, each) for each in op.sample_inputs("cpu", torch.float32)]
        sized = [each for each in samples if any(each.dynamic_shapes[0])]
        verdicts = [_verdict_of(each) for each in opinfo.spread(sized, most_samples)]
        # A sample may fix its own sizes, as a constant shape does, where another does not.
        for each in opinfo.spread(sized, _FURTHER_SAMPLES):
            if any(verdict.state not in (FIXED, "not exported") for verdict in verdicts):
                break
            verdicts.append(_verdict_of(each))
    counted = [each for each in verdicts if each.state in COUNTED]
    counted = [each for each in counted if each.state != FIXED] or counted
    if not counted:
        return verdicts[0] if verdicts else Verdict("without sizes")
    return max(counted, key=lambda each: (COUNTED.index(each.state), each.note))


def _verdict_of(sample: _Sample) -> Verdict:
    try:
        with no_compile_fallback():
            return _with_dynamic_sizes(sample)
    except Exception as error:
        is_refusal = isinstance(error, ArgumentError | ExportError) and "differs" not in str(error)
        return _unless_never_exported(sample, _fault("refused" if is_refusal else "failing", error))


def _unless_never_exported(sample: _Sample, verdict: Verdict) -> Verdict:
    try:
        exporting.lower(sample.function(), (sample.example,))
    except Exception as error:
        return _fault("not exported", error)
    return verdict


def _fault(state: str, error: Exception) -> Verdict:
    return Verdict(state, f"{type(error).__name__}: {' '.join(str(error).split())[:400]}")


def _with_dynamic_sizes(sample: _Sample) -> Verdict:
    try:
        program = torch.export.export(
            sample, (_copies(sample.example),), dynamic_shapes=sample.dynamic_shapes
        )
    except Exception as error:
        return _unless_never_exported(sample, _fault("refused by PyTorch", error))
    traced = [node.meta["val"] for node in program.graph.find_nodes(op="placeholder")]
    shapes = [[_expression(n) for n in x.shape] for x in traced[-len(sample.example) :]]
    if not any(size.free_symbols for shape in shapes for size in shape):
        return _unless_never_exported(sample, Verdict(FIXED))
    theirs, state = program.module(), "dynamic"
    with _exported(sample) as ours:
        ranks, others = _compare(sample, ours, sample.example), 0
        for given in _at_other_sizes(sample, shapes):
            try:
                sample(_copies(given)), theirs(_copies(given))
            except Exception:
                continue  # The op, or PyTorch's own trace of it, does not take these sizes.
            try:
                ranks, others = ranks + _compare(sample, ours, given), others + 1
            except ArgumentError as error:
                if not _ORDER_OF_TWO_SIZES.search(str(error)):
                    raise
                state = "ordered"
    if ranks:
        opinfo.require_uniform(ranks)
    is_partly_fixed = any(size.is_Integer and size > 1 for shape in shapes for size in shape)
    return Verdict(state if others else "unvaried", PARTLY if is_partly_fixed else "")


def _expression(size: Any) -> Any:
    return sympy.Integer(size) if isinstance(size, int) else size.node.expr


def _copies(given: Sequence[Tensor]) -> list[Tensor]:
    return [each.clone() for each in given]


@contextlib.contextmanager
def _exported(sample: _Sample) -> Iterator[Call]:
    """A function of arrays. In reference mode the evaluator runs the IR, with no compile."""
    function, args, shapes = sample.function(), (sample.example,), sample.dynamic_shapes
    if pyxc.config.execution == "reference":
        points, store = exporting.lower(function, args, shapes=shapes)
        yield functools.partial(_evaluate, points["forward"], store)
        return
    with tempfile.TemporaryDirectory() as folder:
        pyxc.export(function, args, folder, dynamic_shapes=shapes, check=False)
        yield pyxc.load(folder)


def _evaluate(point: Any, store: tensors.Store, arrays: list[Any]) -> Any:
    given, found = signatures.checked(point.entry, signatures.leaves_of(point.entry, [arrays], {}))
    got = comparison.evaluated(
        point, tree_map_only(np.ndarray, tensors.tensor_of, given), found, store
    )
    results = {name: array for (kind, name), array in got.items() if kind == "result"}
    return trees.put_together(point.entry["results"], results)


def _at_other_sizes(sample: _Sample, shapes: list[list[Any]]) -> Iterator[list[Tensor]]:
    """All sizes smaller, all larger, all doubled, and each larger by itself."""
    sizes = {
        size: n
        for x, shape in zip(sample.example, shapes, strict=True)
        for size, n in zip(shape, x.shape, strict=True)
        if size.is_Symbol
    }
    changes: list[Callable[[int], int]] = [
        lambda n: max(n - 1, 2),
        lambda n: n + 3,
        lambda n: 2 * n,
    ]
    trials = [{size: change(n) for size, n in sizes.items()} for change in changes]
    if sample.op.full_name not in exceptions.UNCHECKED_SIZES:
        trials += [sizes | {size: n + 1} for size, n in sizes.items()]
    resize = _beside_identity if sample.op.full_name in exceptions.DEFINITE else _resized
    for trial in trials:
        if trial != sizes:
            resized = ([int(size.subs(trial)) for size in shape] for shape in shapes)
            yield list(map(resize, sample.example, resized))


def _resized(x: Tensor, shape: list[int]) -> Tensor:
    """The last integers repeat, as they may be indices. New floats lie among the old ones."""
    new = x
    for axis, size in enumerate(shape):
        new = new.index_select(axis, torch.arange(size).clamp(max=x.shape[axis] - 1))
    if x.is_floating_point() and x.numel() and (finite := x[x.isfinite()]).numel():
        new = torch.lerp(finite.min(), finite.max(), torch.rand(shape, dtype=x.dtype))
        _copy_corner(new, x)
    return new


def _beside_identity(x: Tensor, shape: list[int]) -> Tensor:
    return _copy_corner(torch.eye(*shape[-2:]).expand(shape).clone(), x)


def _copy_corner(new: Tensor, old: Tensor) -> Tensor:
    shared = tuple(map(slice, map(min, new.shape, old.shape)))
    new[shared] = old[shared]
    return new


def _compare(sample: _Sample, module: Call, given: list[Tensor]) -> list[Tensor]:
    """Raises if the values differ. For a random op it gives their ranks among the CPU's draws."""
    results = module([tensors.array_of(each).copy() for each in given])
    op, having, state = sample.op, sample.having(given), torch.get_rng_state()
    fresh = sample.having(_copies(given))
    want = op(fresh.input, *fresh.args, **fresh.kwargs)
    got = tree_flatten(want)[1].unflatten(tree_map_only(np.ndarray, tensors.tensor_of, results))
    ours, theirs = (
        [(x.dtype, x.shape) for x in tree_leaves(each) if torch.is_tensor(x)]
        for each in (got, want)
    )
    assert ours == theirs, f"the types {ours}, not {theirs}"
    if op.full_name in exceptions.UNINITIALIZED:
        return []
    if not torch.equal(state, torch.get_rng_state()):
        return [opinfo.ranks_among_cpu_draws(op, having, "float32", got)]
    opinfo.compare(op, having, "float32", got, want)
    return []

"""Compares an entry point with what PyTorch's own kernels give."""

import contextlib
import functools
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils._pytree import tree_map, tree_map_only

from pyxc.capture.core import callers
from pyxc.capture.execution import checking
from pyxc.capture.fx.exporting import half_precision, near_ties, tensors
from pyxc.capture.fx.exporting.entry_points import EntryPoint, flat_arguments
from pyxc.capture.fx.exporting.tensors import Store
from pyxc.errors import ArgumentError, ExportError
from pyxc.ir.dtypes import Array
from pyxc.ir.evaluator import evaluate
from pyxc.ir.prims.control import CheckFailed
from pyxc.runtime.modules import signatures, sizes
from pyxc.runtime.modules.engine import Engine

# By an output's kind and name.
Outputs = dict[tuple[str, str], torch.Tensor]

# A whole model adds up the rounding of many ops.
_SLACK = 10


class _Reference:
    """PyTorch's outputs for some inputs. It runs again only to judge a result that differs."""

    def __init__(
        self,
        program: ExportedProgram,
        point: EntryPoint,
        given: Mapping[str, torch.Tensor],
        store: Store,
    ) -> None:
        self._point, self._run = point, (program, point, given, store)
        self._wanted = _in_pytorch(*self._run)

    @functools.cached_property
    def _allowances(self) -> tuple[Outputs, near_ties.Spread[tuple[str, str]], Outputs]:
        return _noise(*self._run, self._wanted), _spread(*self._run), _wide(*self._run)

    def difference(self, got: Mapping[tuple[str, str], Array]) -> str | None:
        compared = self._point, got, self._wanted
        return _difference(*compared) and _difference(*compared, *self._allowances)


class Checker:
    """Checks an entry point in each of a module's programs, against one run of PyTorch."""

    def __init__(self, name: str, point: EntryPoint, store: Store) -> None:
        self._name, self._point, self._store = name, point, store
        self._reference: _Reference | None = None

    def check(self, engine: Engine, title: str) -> None:
        name, point, store = self._name, self._point, self._store
        arrays = {key: tensors.array_of(each).copy() for key, each in point.example.items()}
        try:
            arguments, found = signatures.checked(point.entry, arrays)
            if self._reference is None:
                self._reference = _Reference(point.traced.original, point, point.example, store)
        except (ArgumentError, IndexError, RuntimeError) as error:
            raise ExportError(f"{name} fails on its example inputs: {error}") from None
        engine.reset()
        engine.set_state({key: tensors.array_of(x) for key, x in store.changed.items()})
        try:
            results = engine.run(name, arguments, found, 0)
        except (IndexError, RuntimeError) as error:
            raise ExportError(f"{name} fails on {title}, where PyTorch does not: {error}") from None
        by_kind = {"result": results, "argument": arguments, "state": engine.state()}
        got = {(kind, key): x for kind, each in by_kind.items() for key, x in each.items()}
        if difference := self._reference.difference(got):
            raise ExportError(
                f"{name} on {title} differs from PyTorch on the example inputs: {difference}. "
                "If the model magnifies rounding that much, pass check=False"
            )


def starting_states(points: Mapping[str, EntryPoint], store: Store) -> dict[str, Store]:
    """Each entry point is tried on the first state, or else on what those before it leave.

    So `decode` may refuse to run before `encode`.
    """
    starts, latest = dict.fromkeys(points, store), store
    has_state = any(each.is_state for each in store.by_name.values())
    for name, point in points.items() if len(points) > 1 and has_state else ():
        for start in dict.fromkeys([store, latest]):
            with contextlib.suppress(IndexError, RuntimeError):
                outputs = _in_pytorch(point.traced.original, point, point.example, start)
                written = {key: x for (kind, key), x in outputs.items() if kind == "state"}
                starts[name], latest = start, latest.with_state(written)
                break
    return starts


def try_sizes_of_one(name: str, point: EntryPoint, store: Store) -> None:
    """Tests sizes of 1, and excludes those for which the exported graph is wrong.

    `torch.export` assumes that each size is at least 2, so it records no guard for `if length > 1`
    or `squeeze`.
    """
    entry = point.entry
    slots = signatures.slots(entry["inputs"], "argument")
    example = sizes.solve((slot["shape"], point.example[slot["name"]].shape) for slot in slots)

    def fault_with(ones: list[str]) -> str | None:
        found = example | dict.fromkeys(ones, 1)
        if not all(sizes.holds(each, found) for each in entry["conditions"]):
            return None
        sliced = {
            slot["name"]: tensors.on_cpu(point.example[slot["name"]])[
                tuple(map(slice, sizes.resolve(slot["shape"], found)))
            ]
            for slot in slots
        }
        return _fault_at(point, sliced, found, store)

    for size, bounds in entry["sizes"].items():
        if bounds["min"] == 1 and (reason := fault_with([size])):
            bounds["min"] = 2
            callers.warn(f"{name} will refuse inputs where {size} is 1, since then {reason}")
    ones = [size for size, bounds in entry["sizes"].items() if bounds["min"] == 1]
    if len(ones) > 1 and (reason := fault_with(ones)):
        entry["conditions"].append(["<", 1, ["*", *ones]])
        callers.warn(f"{name} will refuse inputs where all of {ones} are 1, since then {reason}")


def _fault_at(
    point: EntryPoint, given: Mapping[str, torch.Tensor], found: Mapping[str, int], store: Store
) -> str | None:
    """It uses the evaluator, since the target may not run here."""
    traced = point.traced
    by_example = {id(point.example[key]): each for key, each in given.items()}
    args, kwargs = tree_map_only(
        torch.Tensor,
        lambda x: by_example[id(x)].contiguous().to(x.device),
        (traced.args, traced.kwargs),
    )
    try:
        program = traced.retrace(args, kwargs)
    except Exception as error:
        return f"the model raises {error!r}"
    reference = got = None
    with contextlib.suppress(IndexError, RuntimeError):
        reference = _Reference(program, point, given, store)
    try:
        with contextlib.suppress(CheckFailed):
            got = evaluated(point, given, found, store)
    except (IndexError, ValueError):
        return "the traced graph reads outside its tensors"
    if reference is None or got is None:
        both_raise = reference is None and got is None
        return None if both_raise else "only one of the model and its trace raises an error"
    difference = reference.difference(got)
    return difference and f"the model does not do what was traced: {difference}"


def evaluated(
    point: EntryPoint, given: Mapping[str, torch.Tensor], found: Mapping[str, int], store: Store
) -> dict[tuple[str, str], Array]:
    inputs = []
    for slot in [*point.entry["weights"], *point.entry["inputs"]]:
        if slot["kind"] == "argument":
            inputs.append(tensors.array_of(given[slot["name"]]))
        elif slot["kind"] in ("weight", "state"):
            inputs.append(tensors.array_of(store.by_name[slot["name"]].tensor))
        else:
            inputs.append(np.zeros(sizes.resolve(slot["shape"], found), slot["dtype"]))
    outputs = zip(point.entry["outputs"], evaluate(point.graph, inputs), strict=False)
    return {(slot["kind"], slot["name"]): array for slot, array in outputs}


def _difference(
    point: EntryPoint,
    got: Mapping[tuple[str, str], Array],
    wanted: Outputs,
    noise: Outputs | None = None,
    spread: near_ties.Spread[tuple[str, str]] | None = None,
    wide: Outputs | None = None,
) -> str | None:
    random = _random_outputs(point)
    for key, expected in wanted.items():
        actual = tensors.tensor_of(got[key])
        if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            ours, theirs = (f"{x.dtype}{list(x.shape)}" for x in (actual, expected))
            return f"{key[1]} is {ours}, not {theirs}"
        if noise and key in noise and ((actual - expected).abs() <= _SLACK * noise[key]).all():
            continue
        gap = key not in random and checking.gap(actual, expected, _SLACK)
        if gap and wide and half_precision.covers(actual, expected, wide[key]):
            continue
        if gap and not (spread and spread.covers(key, actual, expected)):
            return f"{key[1]} {gap}"
    return None


def _spread(*run: Any) -> near_ties.Spread[tuple[str, str]]:
    return near_ties.Spread(lambda: _in_pytorch(*run))


def _wide(program: ExportedProgram, *run: Any) -> Outputs:
    """PyTorch's outputs with `float32` for half precision, if the model has any and can run so."""
    if half_precision.is_used_by(program.graph_module):
        # Autocast warns that it has nothing to do.
        with contextlib.suppress(IndexError, RuntimeError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return _in_pytorch(program, *run, widens=True)
    return {}


def _noise(
    program: ExportedProgram,
    point: EntryPoint,
    given: Mapping[str, torch.Tensor],
    store: Store,
    wanted: Outputs,
) -> Outputs:
    """For a training step, how far PyTorch's own state moves when the weights' last bits change.

    A gradient that should be zero, as that of attention's key bias, is nothing but rounding.
    """
    if not any(
        x.requires_grad and store.state_name(x) for x in tensors.held_by(program, program).values()
    ):
        return {}
    other = _in_pytorch(program, point, given, store, nudges=True)
    state = {key: x for key, x in wanted.items() if key[0] == "state" and x.is_floating_point()}
    return {key: (other[key] - x).abs().max() for key, x in state.items() if x.numel()}


def _nudged(weight: torch.Tensor) -> torch.Tensor:
    signs = torch.randn(
        weight.shape, generator=torch.Generator().manual_seed(0), device="cpu"
    ).sign()
    return weight + weight * (signs * torch.finfo(weight.dtype).eps).to(weight.dtype)


def _random_outputs(point: EntryPoint) -> set[tuple[str, str]]:
    """The outputs that depend on the RNG, whose numbers differ from PyTorch's."""
    graph = point.graph
    random = {graph.inputs[-1]} if signatures.slots(point.entry["inputs"], "seed") else set()
    for node in graph.nodes:
        if not random.isdisjoint(node.operands):
            random.update(node.results)
    outputs = zip(point.entry["outputs"], graph.outputs, strict=False)
    return {(slot["kind"], slot["name"]) for slot, value in outputs if value in random}


def _in_pytorch(
    program: ExportedProgram,
    point: EntryPoint,
    given: Mapping[str, torch.Tensor],
    store: Store,
    *,
    nudges: bool = False,
    widens: bool = False,
) -> Outputs:
    """Runs on copies of whatever the model may write."""
    held, signature = tensors.held_by(program, program), program.graph_signature
    names = {id(tensor): name for name, tensor in point.example.items()}
    flat = iter(flat_arguments(point.traced.pure, point.traced.args, point.traced.kwargs))
    wanted: Outputs = {}
    inputs, keys = list[Any](), dict[str | None, tuple[str, str]]()
    for spec in signature.input_specs:
        if spec.kind is not InputKind.USER_INPUT:
            value = held[spec.target or ""]
            key = ("state", name) if (name := store.state_name(value)) else None
            if name in store.changed:
                value = store.changed[name].detach().requires_grad_(value.requires_grad)
        elif (value := next(flat)) is not None and id(value) in names:
            key, value = ("argument", names[id(value)]), given[names[id(value)]]
        else:
            key = None
        if torch.is_tensor(value):
            is_nudged = nudges and value.requires_grad
            value = _nudged(tensors.on_cpu(value)) if is_nudged else tensors.on_cpu(value)
        if key:
            keys[spec.target or spec.arg.name] = key
            value = wanted.setdefault(
                key, (half_precision.widened(value) if widens else value).clone()
            )
        inputs.append(value)
    with _leaving_no_trace():
        results = (_Widened if widens else _OnCpu)(program.graph_module).run(*inputs)
    returned = []
    for spec, result in zip(signature.output_specs, results, strict=True):
        if spec.kind is OutputKind.USER_OUTPUT:
            returned.append(result)
        else:
            wanted[keys[spec.target]] = result
    for place, name in point.result_names.items():
        number = returned[place] if place < len(returned) else None
        wanted["result", name] = _as_tensor(number)
    written = {(slot["kind"], slot["name"]) for slot in point.entry["outputs"]}
    return {key: tensor for key, tensor in wanted.items() if key in written}


def _as_tensor(result: Any) -> torch.Tensor:
    if isinstance(result, torch.Tensor):
        return tensors.on_cpu(result)
    return torch.tensor(result, dtype=torch.float64 if isinstance(result, float) else None)


@contextlib.contextmanager
def _leaving_no_trace() -> Iterator[None]:
    state = torch.default_generator.get_state()
    try:
        # In `inference_mode`, a dispatch mode would not see inside composite ops.
        with torch.inference_mode(False), torch.no_grad(), torch.device("cpu"):
            yield
    finally:
        torch.default_generator.set_state(state)


class _OnCpu(fx.Interpreter):
    """Runs a graph that may have been traced on another device."""

    def get_attr(self, target: Any, args: Any, kwargs: Any) -> Any:
        found = super().get_attr(target, args, kwargs)
        is_graph = isinstance(found, fx.GraphModule)
        return (lambda *inputs: type(self)(found).run(*inputs)) if is_graph else found

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        args, kwargs = tree_map_only(
            torch.device, lambda _: torch.device("cpu"), (args, dict(kwargs))
        )
        result = target(*args, **kwargs)
        # pyxc's uninitialized tensors hold zeros.
        return (
            result.zero_() if str(target).startswith(("aten.empty", "aten.new_empty")) else result
        )


class _Widened(_OnCpu):
    """Widens a weight only while a call reads it."""

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        half_precision.require_widenable(target)
        return super().call_function(
            target, *tree_map(half_precision.widened, (args, dict(kwargs)))
        )

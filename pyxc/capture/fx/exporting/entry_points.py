"""A traced program as an entry point: its optimized graph, and the manifest's account of it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.export.graph_signature import InputKind, OutputKind

from pyxc.capture.fx.exporting import conversion, structure, tensors
from pyxc.capture.fx.exporting.conversion import Lowerer
from pyxc.capture.fx.exporting.refusals import Refusal
from pyxc.capture.fx.exporting.symbols import Symbols, expression_of
from pyxc.capture.fx.exporting.tracing import Traced
from pyxc.compiler.program import failures_of
from pyxc.errors import ExportError, Unsupported
from pyxc.ir import ops, prims, shape_env
from pyxc.ir.builder import building
from pyxc.ir.dims import SymbolicDim, symbol
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Value
from pyxc.ir.types import TensorType
from pyxc.lower import pipeline
from pyxc.lower.aten.promotion import RuntimeScalar
from pyxc.lower.bufferization import is_worth_donating
from pyxc.runtime.modules.manifest import Check, Entry, Slot, Tree, Type


class EntryPoint(NamedTuple):
    """`example` has the example's tensors, and `result_names` each flat result's name, if any."""

    traced: Traced
    graph: Graph
    entry: Entry
    example: dict[str, torch.Tensor]
    result_names: dict[int, str]


def type_in_manifest(type_: TensorType) -> Type:
    return Type(dtype=type_.dtype.numpy_name, shape=list(map(expression_of, type_.shape)))


def flat_arguments(program: torch.export.ExportedProgram, args: Any, kwargs: Any) -> list[Any]:
    spec: Any = program.call_spec.in_spec
    try:
        return list(spec.flatten_up_to((args, kwargs)))
    except ValueError as error:
        raise ExportError(f"the example inputs do not fit the program: {error}") from None


class Builder:
    """Each call that has no compiled form goes to `refusals`."""

    def __init__(self, traced: Traced, store: tensors.Store, refusals: list[Refusal]) -> None:
        self._traced, self._program, self._store = traced, traced.pure, store
        self._refusals = refusals
        self._given = flat_arguments(traced.pure, traced.args, traced.kwargs)
        self._seen = _as_traced(traced.pure)
        self._symbols = Symbols(traced.pure, self._seen, self._given)
        self._lowerer = Lowerer(self._symbols, refusals, [])
        self._held = {
            name: store[each]
            for name, each in tensors.held_by(traced.pure, traced.original).items()
        }
        self._weights: dict[str, Value] = {}
        # By kind and name.
        self._inputs: dict[tuple[Any, str], Value] = {}
        self._outputs: dict[tuple[Any, str], Value] = {}
        self._argument_names: dict[int, str] = {}
        self._result_names: dict[int, str] = {}

    def build(self) -> EntryPoint | None:
        graph, refused = Graph(), len(self._refusals)
        arguments = structure.arguments_of(self._program, self._describe_argument)
        with building(graph), shape_env.using(self._symbols.env):
            operands = self._operands()
            if conversion.uses_rng(self._program.graph_module):
                if any(each["name"] == "seed" for each in arguments):
                    raise ExportError(
                        "a model that uses random numbers gets an extra argument `seed`; "
                        "rename its own argument of that name"
                    )
                seed = self._inputs["seed", "seed"] = Value(TensorType(DType.i64, ()))
                self._lowerer.random = [seed, ops.scalar(0, DType.i64)]
            results = self._lowerer.run(self._program.graph_module, operands)
            if len(self._refusals) > refused:
                return None
            tree = self._describe_results(results)
        self._assume_what_the_trace_did()
        graph = self._optimized(graph)
        checks = [Check(error=error, message=message) for error, message in failures_of(graph)]
        failed = [Slot(kind="check", name="check", dtype="int32", shape=[])] if checks else []
        entry = Entry(
            arguments=arguments,
            results=tree,
            sizes=self._symbols.bounds,
            conditions=self._symbols.conditions,
            weights=_slots({("weight", name): x for name, x in self._weights.items()}),
            inputs=_slots(self._inputs),
            outputs=_slots(self._outputs) + failed,
            checks=checks,
            ir="",
            stablehlo="",
        )
        example = {name: self._given[place] for place, name in self._argument_names.items()}
        return EntryPoint(self._traced, graph, entry, example, self._result_names)

    def _describe_argument(self, place: int, name: str) -> Tree:
        seen = self._seen[place]
        if isinstance(seen, torch.SymInt | torch.SymFloat):
            raise ExportError(f"{name} is a number that varies; pass it as a tensor with no axes")
        if not isinstance(seen, torch.Tensor):
            return structure.constant(self._given[place], name)
        self._argument_names[place] = name
        self._inputs["argument", name] = Value(self._type_of(seen, name))
        return {"tensor": name}

    def _type_of(self, tensor: torch.Tensor, name: str) -> TensorType:
        try:
            return self._lowerer.type_of(tensor)
        except Unsupported:
            raise ExportError(
                f"{name} is {tensor.dtype}, {tensor.layout}, which has no compiled form"
            ) from None

    def _operands(self) -> list[Any]:
        """What stands for each input of the FX graph."""
        operands, places = list[Any](), iter(range(len(self._given)))
        for spec in self._program.graph_signature.input_specs:
            if spec.kind is InputKind.USER_INPUT:
                place = next(places)
                name = self._argument_names.get(place)
                operands.append(self._inputs["argument", name] if name else self._given[place])
            elif spec.target in self._held:
                name, is_state, tensor = self._held[spec.target]
                new = Value(self._type_of(tensor, name))
                known = self._inputs.setdefault(("state", name), new) if is_state else None
                operands.append(known if is_state else self._weights.setdefault(name, new))
            else:
                raise ExportError(
                    f"the program has a {spec.kind.name} input, which has no compiled form"
                )
        shapes = (each.shape for each in self._inputs.values())
        bare = {dim.name for shape in shapes for dim in shape if isinstance(dim, SymbolicDim)}
        for name in [name for name in self._symbols.bounds if name not in bare]:
            # A graph reads each size off an axis, and `2 * n` alone does not give it `n`.
            self._inputs["size", name] = Value(TensorType(DType.i8, (symbol(name),)))
        return operands

    def _describe_results(self, results: Sequence[Any]) -> Tree:
        signature, returned = self._program.graph_signature, []
        inputs = [s.arg.name for s in signature.input_specs if s.kind is InputKind.USER_INPUT]
        writes: dict[tuple[str, str], Value] = {}
        for spec, result in zip(signature.output_specs, results, strict=True):
            if spec.kind in tensors.WRITES_TO_STATE:
                key = "state", self._held[spec.target or ""].name
            elif spec.kind is OutputKind.USER_INPUT_MUTATION:
                key = "argument", self._argument_names[inputs.index(spec.target or "")]
            else:
                returned.append(result)
                continue
            if key in writes:
                raise ExportError(f"the model writes to {key[1]} under two names; use only one")
            old = self._inputs[key]
            if result.shape != old.shape:
                raise ExportError(f"the model changes {key[1]} from {old.type} to {result.type}")
            writes[key] = ops.convert(result, old.dtype)

        def describe(place: int, name: str) -> Tree:
            result = returned[place]
            if not isinstance(result, Value | RuntimeScalar | SymbolicDim):
                return structure.constant(result, name)
            self._result_names[place] = name
            self._outputs["result", name] = conversion.as_value(result)
            return {"tensor" if isinstance(result, Value) else "number": name}

        tree = structure.results_of(self._program, describe)
        self._outputs |= writes
        return tree

    def _assume_what_the_trace_did(self) -> None:
        try:
            for fact in filter(self._symbols.knows, self._symbols.assumed):
                self._symbols.assume(fact)
        except Unsupported as error:
            raise ExportError(
                f"the model depends on its sizes in a way that a call cannot check: {error}"
            ) from None

    def _donated(self, key: tuple[Any, str], new: Value) -> Value:
        """Donates large state, so that it is updated in place."""
        old = self._inputs.get(key) if key[0] == "state" else None
        is_wanted = old is not None and old.type == new.type and is_worth_donating(new.type)
        return prims.donate(new, old) if old is not None and is_wanted else new

    def _optimized(self, graph: Graph) -> Graph:
        """Weights come first among its inputs, and only those that it reads."""
        graph.inputs = [*self._weights.values(), *self._inputs.values()]
        graph.parameters = frozenset(range(len(self._weights)))
        with building(graph):
            graph.outputs = [self._donated(*each) for each in self._outputs.items()]
        graph = pipeline.optimize(graph)
        read = {*graph.outputs, *(operand for node in graph.nodes for operand in node.operands)}
        count, named = len(self._weights), zip(self._weights, graph.inputs, strict=False)
        self._weights = {name: value for name, value in named if value in read}
        inputs = [*self._weights.values(), *graph.inputs[count:]]
        return Graph(inputs, graph.nodes, graph.outputs, frozenset(range(len(self._weights))))


def _as_traced(program: torch.export.ExportedProgram) -> list[Any]:
    pairs = zip(
        program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True
    )
    return [node.meta.get("val") for node, spec in pairs if spec.kind is InputKind.USER_INPUT]


def _slots(values: dict[tuple[Any, str], Value]) -> list[Slot]:
    return [
        Slot(kind=kind, name=name, **type_in_manifest(x.type)) for (kind, name), x in values.items()
    ]

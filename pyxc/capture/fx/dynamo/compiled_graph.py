"""Compiles a captured graph once for symbolic sizes, or else once for each set of sizes."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from pyxc.capture.core.storage import NAME
from pyxc.capture.fx.dynamo import splitting
from pyxc.capture.fx.dynamo.freezing import Freezer
from pyxc.capture.fx.dynamo.on_device import DeviceCall
from pyxc.capture.fx.dynamo.on_host import HostCall
from pyxc.capture.graphs.size_patterns import LARGEST_SYMBOL
from pyxc.errors import CompileError, IRError, Unsupported
from pyxc.ir.dims import symbol
from pyxc.lower.aten.registry import aten
from pyxc.support import lru

Sizes = Mapping[str, int]
Runner = Callable[..., Any]

# Limits on specializations for fixed sizes. Past its limit the device records op by op, where an
# index that changes is just an input.
_MAX_DEVICE_SPECIALIZATIONS = 8
_MAX_HOST_SPECIALIZATIONS = 64


class CompiledGraph:
    """Calling it runs the graph. It takes the arguments as a list, which it empties."""

    def __init__(self, module: torch.fx.GraphModule, freezer: Freezer | None) -> None:
        # Selects AOTAutograd's boxed calling convention. Its wrappers copy only instance
        # attributes.
        self._boxed_call = True
        self._module = _with_aten_conversions(module)
        places = {
            each.device.type for node in module.graph.nodes for each in splitting.tensors_of(node)
        }
        if strange := places - {"cpu", "meta", NAME}:
            raise Unsupported(f"the pyxc backend takes CPU and pyxc tensors, not {min(strange)}")
        self._place = NAME if NAME in places else "cpu"
        self._freezer = freezer
        self._frozen: set[torch.fx.Node] = set()
        self._symbols = dict(_symbol_readers(module.graph))
        # The least recently used comes first.
        self._fixed: dict[tuple[int, ...], Runner] = {}
        self._symbolic: Runner | None = None
        self._may_be_symbolic = bool(self._symbols)

    def __call__(self, arguments: list[Any]) -> Any:
        sizes = {name: read(arguments) for name, read in self._symbols.items()}
        if self._freezer:
            self._frozen = self._freezer.frozen_inputs(self._module.graph, arguments)
            self._freezer = None
        given = arguments.copy()
        arguments.clear()
        return self._runner(sizes)(sizes, *given)

    def _runner(self, sizes: Sizes) -> Runner:
        if self._may_be_symbolic and all(0 < each <= LARGEST_SYMBOL for each in sizes.values()):
            if self._symbolic is None:
                self._symbolic = self._for_all_sizes(sizes)
                self._may_be_symbolic = self._symbolic is not None
            if self._symbolic:
                return self._symbolic
        key = tuple(sizes.values())
        runner = self._fixed.pop(key, None)
        if runner is None:
            if self._place == NAME and len(self._fixed) >= _MAX_DEVICE_SPECIALIZATIONS:
                return self._op_by_op
            runner = self._split(splitting.plan(self._module, self._place, sizes, sizes))
            lru.make_room(self._fixed, _MAX_HOST_SPECIALIZATIONS)
        self._fixed[key] = runner
        return runner

    def _for_all_sizes(self, sizes: Sizes) -> Runner | None:
        """None if fixed sizes would let more of the graph be compiled."""
        symbols = {name: symbol(name) for name in sizes}
        plan = splitting.plan(self._module, self._place, symbols, sizes)
        may_differ = plan.refusals or self._place == NAME
        fixed = splitting.plan(self._module, self._place, sizes, sizes) if may_differ else plan
        if len(plan.segments) >= len(fixed.segments):
            with contextlib.suppress(CompileError, IRError, Unsupported):
                return self._split(plan)
        return None

    def _split(self, plan: splitting.Partition) -> Runner:
        on_host = functools.partial(HostCall, frozen=self._frozen)
        return splitting.runner(self._module, plan, DeviceCall if self._place == NAME else on_host)

    @functools.cached_property
    def _op_by_op(self) -> Runner:
        return self._split(splitting.Partition({}, {}, set(), {}, {}))


def _with_aten_conversions(module: torch.fx.GraphModule) -> torch.fx.GraphModule:
    """A Python float that changes arrives as a tensor, which is converted outside ATen."""
    convert = torch.ops.prims.convert_element_type.default
    for node in module.graph.find_nodes(op="call_function", target=convert):
        x, dtype = node.args
        node.target, node.args, node.kwargs = aten._to_copy.default, (x,), {"dtype": dtype}
    return module


def _symbol_readers(graph: torch.fx.Graph) -> Iterator[tuple[str, Callable[[Sequence[Any]], int]]]:
    """For each symbol, a function that finds its value among the arguments."""

    def is_symbol(size: Any) -> bool:
        return isinstance(size, torch.SymInt) and size.node.expr.is_Symbol

    for at, node in enumerate(graph.find_nodes(op="placeholder")):
        example = node.meta.get("val")
        if is_symbol(example):
            yield example.node.expr.name, operator.itemgetter(at)
        elif isinstance(example, torch.Tensor) and example.layout is torch.strided:
            for axis, size in enumerate(list[Any](example.shape)):
                if is_symbol(size):
                    yield size.node.expr.name, functools.partial(_size_at, at, axis)


def _size_at(position: int, axis: int, arguments: Sequence[torch.Tensor]) -> int:
    return arguments[position].shape[axis]

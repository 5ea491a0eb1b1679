"""Lowers an op by PyTorch's decomposition of it into ops that have lowerings."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch._decomp
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from pyxc.errors import Unsupported
from pyxc.ir import ops
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.types import TensorType, static
from pyxc.lower.aten import schemas, strided
from pyxc.lower.aten.promotion import TORCH_DTYPES, ir_dtype
from pyxc.lower.aten.registry import Out, aten, lowering, lowering_for
from pyxc.lower.aten.schemas import Overload

_C: Any = torch._C
_COMPOSITE_KEYS = (
    _C.DispatchKey.CompositeImplicitAutograd,
    _C.DispatchKey.CompositeExplicitAutograd,
)


def by_decomposition(*overloads: Overload) -> None:
    """Registers lowerings that run PyTorch's decompositions. Their scalars never become inputs."""
    for op in overloads:
        lowering(op)(functools.partial(_lower, op))


def _lower(op: Overload, out: Out, *arguments: Any) -> list[Value]:
    tracer = _Tracer()
    named = (each for each in schemas.arguments(op) if each.affects_value)
    with _only_our_mode():
        given = dict(zip(named, map(tracer.stand_in, arguments), strict=True))
        args = [value for each, value in given.items() if not each.is_keyword]
        kwargs = {each.name: value for each, value in given.items() if each.is_keyword}
        if "device" in schemas.argument_names(op):
            kwargs["device"] = torch.device("meta")
        with torch.no_grad(), tracer:
            results = tree_leaves(_decomposition_of(op)(*args, **kwargs))
    masks = [value for each, value in given.items() if each.name == "output_mask"]
    wanted = masks[0] if masks else [each is not None for each in results]
    values = [tracer.value_of(each) for each, keep in zip(results, wanted, strict=True) if keep]
    return [ops.convert(each, t.dtype) for each, t in zip(values, out.types, strict=True)]


@contextlib.contextmanager
def _only_our_mode() -> Iterator[None]:
    """Lowering may run inside a kernel or the user's modes, which change how calls dispatch."""
    with (
        _disable_current_modes(),
        _C._DisableAutocast(),
        _C.DisableTorchFunction(),
        _C._SetExcludeDispatchKeyGuard(_C.DispatchKey.Python, False),
    ):
        yield


def _decomposition_of(op: Overload) -> Callable[..., Any]:
    table: Any = torch._decomp.decomposition_table
    if op.namespace == "aten" and op in table:
        return table[op]  # type: ignore[no-any-return]
    for key in _COMPOSITE_KEYS:
        if _C._dispatch_has_kernel_for_dispatch_key(op.name(), key):
            return functools.partial(op._op_dk, key)
    raise Unsupported(f"it decomposes into {op}, which has no lowering")


class _Tracer(TorchDispatchMode):
    """Follows a decomposition on meta tensors, and lowers each op that it calls."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        # By identity, and holding each tensor so that its identity is not used again.
        self._values: dict[int, tuple[torch.Tensor, Value]] = {}

    def stand_in(self, argument: Any) -> Any:
        if isinstance(argument, tuple):
            return [self.stand_in(each) for each in argument]
        if not isinstance(argument, Value):
            return TORCH_DTYPES[argument] if isinstance(argument, DType) else argument
        shape, dtype = [static(dim) for dim in argument.shape], TORCH_DTYPES[argument.dtype]
        tensor = torch.empty(shape, dtype=dtype, device="meta")
        self._values[id(tensor)] = tensor, argument
        return tensor

    def value_of(self, tensor: torch.Tensor) -> Value:
        if id(tensor) not in self._values:
            raise Unsupported("its decomposition uses a tensor that is stale or not traced")
        return self._values[id(tensor)][1]

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op is aten.as_strided.default:
            return self._trace_view(op(*args, **kwargs))
        found = lowering_for(op)
        if found is None:
            with self:
                return _decomposition_of(op)(*args, **kwargs)
        if found.draws:
            raise Unsupported("its decomposition draws random numbers")
        results = op(*args, **kwargs)
        tensors = [each for each in tree_leaves(results) if each is not None]
        out = Out(tuple(TensorType(ir_dtype(each.dtype), tuple(each.shape)) for each in tensors))
        pairs = zip(schemas.arguments(op), schemas.in_order(op, args, kwargs), strict=True)
        values = found.apply(out, *(self._lowered(v) for each, v in pairs if each.affects_value))
        if any(each.is_written for each in schemas.arguments(op)):
            self._forget_aliases(tensors)
        for tensor, value in zip(tensors, values, strict=True):
            self._values[id(tensor)] = tensor, value
        return results

    def _trace_view(self, view: torch.Tensor) -> torch.Tensor:
        """Reads it from the first tensor traced on its memory, which is the one that made it."""
        memory = view.untyped_storage()
        for base, value in self._values.values():
            if base.untyped_storage() is memory and base.nbytes == memory.nbytes():
                shape, strides, offset = (
                    tuple(view.shape),
                    view.stride(),
                    int(view.storage_offset()),
                )
                out = Out((TensorType(value.dtype, shape),))
                if view.numel():
                    is_box = strided.is_box_at(base.numel(), shape, strides, offset)
                    read = strided.read(out, value, base.stride(), strides, offset, is_box)
                else:
                    read = strided.zeros(out)
                self._values[id(view)] = view, read
                break
        return view

    def _lowered(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return tuple(map(self._lowered, argument))
        if isinstance(argument, torch.Tensor):
            return self.value_of(argument)
        return ir_dtype(argument) if isinstance(argument, torch.dtype) else argument

    def _forget_aliases(self, written: list[torch.Tensor]) -> None:
        """A view is traced as a copy, so a write leaves the others of its memory out of date."""
        memories = [each.untyped_storage() for each in written]
        for tensor, _ in list(self._values.values()):
            if any(tensor.untyped_storage() is memory for memory in memories):
                del self._values[id(tensor)]

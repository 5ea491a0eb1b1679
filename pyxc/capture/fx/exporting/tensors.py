"""The weights and state of a module's entry points, each stored once under one name."""

import copy
import hashlib
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from pyxc.capture.core.tensor_buffers import bytes_of, from_array
from pyxc.capture.fx.exporting.tracing import Traced
from pyxc.capture.fx.exporting.wrapping import plain_name
from pyxc.errors import ExportError
from pyxc.ir.dtypes import Array, DType
from pyxc.lower.aten.promotion import TORCH_DTYPES, ir_dtype

WRITES_TO_STATE = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)
_HELD = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)


class Stored(NamedTuple):
    name: str
    is_state: bool
    tensor: torch.Tensor


def held_by(program: ExportedProgram, source: ExportedProgram) -> dict[str, torch.Tensor]:
    """By the names in the program's signature. They are the very tensors of its source."""
    known = program.state_dict | program.constants | source.state_dict | source.constants
    specs = program.graph_signature.input_specs
    return {spec.target: known[spec.target] for spec in specs if spec.kind in _HELD and spec.target}


class Store:
    """State is shared if it is the very same tensor, and a weight if it has the same contents."""

    def __init__(self, traces: Iterable[Traced]) -> None:
        held, written = list[tuple[str, torch.Tensor]](), set[Hashable]()
        for traced in traces:
            tensors = held_by(traced.pure, traced.original)
            specs = traced.pure.graph_signature.output_specs
            held += tensors.items()
            written |= {_place(tensors[s.target or ""]) for s in specs if s.kind in WRITES_TO_STATE}
        self._by_place: dict[Hashable, Stored] = {}
        self.by_name: dict[str, Stored] = {}
        # The state that is no longer as it was at the export.
        self.changed: dict[str, torch.Tensor] = {}
        by_contents: dict[Hashable, Stored] = {}
        for target, tensor in held:
            if (place := _place(tensor)) not in self._by_place:
                new = Stored(self._free_name(plain_name(target)), place in written, on_cpu(tensor))
                stored = new if new.is_state else by_contents.setdefault(_contents(new.tensor), new)
                self._by_place[place] = self.by_name[stored.name] = stored
        for target, tensor in held:
            if _place(tensor) in written:
                _require_apart(target, tensor, held)

    def __getitem__(self, tensor: torch.Tensor) -> Stored:
        return self._by_place[_place(tensor)]

    def state_name(self, tensor: torch.Tensor) -> str | None:
        stored = self._by_place.get(_place(tensor))
        return stored.name if stored and stored.is_state else None

    def with_state(self, state: Mapping[str, torch.Tensor]) -> "Store":
        other = copy.copy(self)
        other.by_name = self.by_name | {name: Stored(name, True, x) for name, x in state.items()}
        other.changed = {**self.changed, **state}
        return other

    def _free_name(self, name: str) -> str:
        while name in self.by_name:
            name += "'"
        return name


def on_cpu(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_meta or tensor.layout is not torch.strided:
        raise ExportError(
            f"a {tensor.layout} tensor on {tensor.device} has no dense data to export"
        )
    return tensor.detach().cpu().resolve_conj().resolve_neg()


def array_of(tensor: torch.Tensor) -> Array:
    rows = on_cpu(tensor).contiguous()
    return bytes_of(rows).view(ir_dtype(rows.dtype).numpy).reshape(rows.shape)


def tensor_of(array: Array) -> torch.Tensor:
    dtype = TORCH_DTYPES[DType.of(array)]
    if not array.size:
        return torch.empty(array.shape, dtype=dtype, device="cpu")
    return from_array(np.array(array, order="C"), dtype).view(array.shape)


def _place(tensor: torch.Tensor) -> Hashable:
    return tensor.device, _span(tensor), tuple(tensor.shape), tensor.stride(), tensor.dtype


def _span(tensor: torch.Tensor) -> range:
    """The addresses from its first element to its last."""
    first = tensor.untyped_storage().data_ptr() + int(tensor.storage_offset()) * tensor.itemsize
    steps = sum((size - 1) * by for size, by in zip(tensor.shape, tensor.stride(), strict=True))
    return range(first, first + (steps + 1) * tensor.itemsize * bool(tensor.numel()))


def _contents(tensor: torch.Tensor) -> Hashable:
    digest = hashlib.sha256(bytes_of(tensor.contiguous()).data).digest()
    return tensor.dtype, tuple(tensor.shape), digest


def _require_apart(target: str, tensor: torch.Tensor, held: list[tuple[str, torch.Tensor]]) -> None:
    """Refuses overlapping tensors, since a trace misses that a write to one changes the other."""
    ours = _span(tensor)
    for name, other in held:
        theirs = _span(other)
        overlaps = max(ours.start, theirs.start) < min(ours.stop, theirs.stop)
        if overlaps and other.device == tensor.device and _place(other) != _place(tensor):
            raise ExportError(
                f"the model writes to {plain_name(target)}, which shares memory with "
                f"{plain_name(name)}; keep one of them, and take the view in `forward`"
            )

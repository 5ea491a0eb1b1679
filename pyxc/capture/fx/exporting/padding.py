"""Gives what a mask selects a fixed size, as XLA's dynamic padder does.

`x[mask]` is padded to the size of the mask by repeating its last row, and its true length is a
run-time number. It may pass through ops that treat each row alone, and must end in an assignment,
a sum or a mean.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.utils._pytree import tree_leaves

from pyxc.capture.fx.importer import Converter
from pyxc.errors import Unsupported
from pyxc.ir import ops, prims
from pyxc.ir.builder import building, emit
from pyxc.ir.dims import Dim, product
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.types import TensorType
from pyxc.lower.aten import indexing, schemas
from pyxc.lower.aten.axes import axes_of
from pyxc.lower.aten.promotion import RuntimeScalar, cast, ir_dtype, widen
from pyxc.lower.aten.registry import Out, aten

DEPENDS_ON_DATA = "a size depends on data"

# While the padded axis is in each of their results, these keep its rows apart.
_ROW_WISE = """
    _to_copy alias detach copy fill zeros_like ones_like full_like empty_like masked_fill permute
    transpose t mm bmm addmm linear layer_norm native_layer_norm floor_divide
""".split()
# So do these, unless their `dim` names that axis.
_ALONG_AXES = """
    select slice select_scatter slice_scatter split split_with_sizes unbind cat flip cumsum sum mean
    amax amin max min argmax argmin any all var std linalg_vector_norm logsumexp _softmax
    _log_softmax
""".split()
_RESHAPES = "view _unsafe_view unsqueeze squeeze".split()
_MASKS = (torch.bool, torch.uint8)


class Length(NamedTuple):
    """An axis has room for `bound` rows, of which the first `size` are real."""

    bound: Dim
    size: Value

    def is_real(self, rank: int, axis: int) -> Value:
        shape = [self.bound if each == axis else 1 for each in range(rank)]
        return ops.iota(shape, axis) < self.size


class Padder(Converter):
    """Lowers the calls that make or take a padded tensor, for the converter of the others."""

    def __init__(self, outer: Converter) -> None:
        super().__init__(outer._counter)
        self._outer, self.made = outer, outer.made
        # By PyTorch's symbol for each.
        self._lengths: dict[Any, Length] = {}

    def dim(self, size: Any) -> Dim:
        return self._outer.dim(size)

    def place(self, call: Node) -> Sequence[Value]:
        return self._outer.place(call)

    def type_of(self, example: Any) -> TensorType:
        if not self._padded_axes(example):
            return self._outer.type_of(example)
        return TensorType(ir_dtype(example.dtype), tuple(map(self._bound, example.shape)))

    def is_padded(self, node: fx.Node) -> bool:
        return any(map(self._padded_axes, tree_leaves(node.meta.get("val"))))

    def origin(self, node: fx.Node) -> fx.Node:
        """The call that made the selection which the node takes, or else the node itself."""
        while padded := next(filter(self.is_padded, node.all_input_nodes), None):
            node = padded
        return node

    def takes(self, node: fx.Node) -> bool:
        name = _name_of(node)
        selects = name in ("nonzero", "masked_select") or (
            name in ("index", "index_put") and _masks_in(node.args[1]) and not _is_fill(node)
        )
        return bool(selects) or any(map(self.is_padded, [node, *node.all_input_nodes]))

    def lower(self, node: fx.Node) -> None:
        name, made = _name_of(node), self.made
        given = schemas.in_order(node.target, node.args, dict(node.kwargs)) if name else []
        if name == "sym_size":
            made[node] = self._size(_example(given[0]).shape[given[1]])
        elif name in ("nonzero", "masked_select"):
            made[node] = self._select(node, *given)
        elif name == "index" and _masks_in(given[1]):
            made[node] = self._index(node, *given)
        elif name == "index_put" and not _is_fill(node):
            made[node] = self._index_put(node, *given)
        elif name == "masked_scatter":
            self._masked_scatter(node, *given)
        elif name in ("sum", "mean") and not self.is_padded(node):
            made[node] = self._total(node, given[0], given[1] if len(given) > 2 else None)
        elif name == "new_zeros":
            made[node] = ops.full(self.type_of(_example(node)), 0)
        elif name == "expand":
            made[node] = ops.broadcast_to(made[given[0]], self.type_of(_example(node)).shape)
        elif name in _RESHAPES:
            made[node] = self._reshape(node, given[0])
        else:
            self._row_wise(node, name, given)

    def _length(self, size: Any) -> Length | None:
        return self._lengths.get(size.node.expr) if isinstance(size, torch.SymInt) else None

    def _bound(self, size: Any) -> Dim:
        return length.bound if (length := self._length(size)) else self.dim(size)

    def _any_length(self, size: Any) -> Length:
        return self._length(size) or Length(self.dim(size), cast(self.dim(size), DType.i64))

    def _size(self, size: Any) -> RuntimeScalar | Dim:
        return RuntimeScalar(length.size) if (length := self._length(size)) else self.dim(size)

    def _padded_axes(self, example: Any) -> list[int]:
        shape = example.shape if isinstance(example, torch.Tensor) else ()
        return [axis for axis, size in enumerate(shape) if self._length(size)]

    def _only_padded_axis(self, example: Any) -> tuple[int, Length]:
        axes = self._padded_axes(example)
        _require(len(axes) == 1)
        return axes[0], self._any_length(example.shape[axes[0]])

    def _named(self, size: Any, lengths: Sequence[Length]) -> Length:
        """The length of a selection, for which PyTorch has the new or known `size`."""
        with contextlib.suppress(Unsupported):
            lengths = [self._any_length(size), *lengths]
            return _agreed(lengths)
        _require(size.node.expr.is_Symbol)
        return self._lengths.setdefault(size.node.expr, _agreed(lengths))

    def _select(self, node: fx.Node, x: fx.Node, mask: fx.Node | None = None) -> Value:
        """`nonzero`, or with a mask `masked_select`."""
        _require(not any(map(self.is_padded, node.all_input_nodes)))
        source, flags = self.made[x], cast(self.made[mask or x], DType.i1)
        shape = ops.common_shape(source.shape, flags.shape)
        flags = ops.broadcast_to(flags, shape)
        length = self._named(_example(node).shape[0], [_length_of(flags)])
        places = _true_places(flags, length)
        if mask:
            return prims.gather(ops.flatten(ops.broadcast_to(source, shape)), places)
        _require(bool(shape))
        return ops.concatenate([ops.unsqueeze(each, 1) for each in _unraveled(places, shape)], 1)

    def _index(self, node: fx.Node, x: fx.Node, indices: Sequence[Any]) -> Value:
        axis, _, lengths = self._selection(x, indices)
        length = self._named(_example(node).shape[axis], lengths)
        out = Out((self.type_of(_example(node)),))
        with _checking_real_rows(length):
            return indexing.index(out, self.made[x], self._positions(indices, length))

    def _index_put(
        self, node: fx.Node, x: fx.Node, indices: Sequence[Any], values: fx.Node, accumulate: bool
    ) -> Value:
        axis, rank, lengths = self._selection(x, indices)
        old, new, shape = self.made[x], self.made[values], _example(values).shape
        own_axis = axis - rank + new.rank
        _require(self._padded_axes(_example(values)) in ([], [own_axis]))
        if own_axis >= 0 and (self._length(shape[own_axis]) or new.shape[own_axis] != 1):
            lengths.insert(0, self._any_length(shape[own_axis]))
        length = _agreed(lengths)
        if accumulate:
            new = ops.where(length.is_real(rank, axis), new, 0)
        with _checking_real_rows(length):
            positions = self._positions(indices, length)
            written = indexing.index_put(Out((old.type,)), old, positions, new, accumulate)
        return ops.where(length.size > 0, written, old)

    def _selection(self, x: fx.Node, indices: Sequence[Any]) -> tuple[int, int, list[Length]]:
        """The axis and the rank of `x[indices]`, and the lengths that the indices give it."""
        _require(not self.is_padded(x))
        is_indexed, vectors, masks = list[bool](), list[Length](), list[Length]()
        for index in indices:
            example = index and _example(index)
            if _masks_in([index]):
                _require(example.ndim > 0 and not self.is_padded(index))
                masks.append(_length_of(cast(self.made[index], DType.i1)))
            elif index is not None:
                _require(example.ndim <= 1)
                if self.is_padded(index) or self.made[index].size != 1:
                    vectors.append(self._any_length(example.shape[0]))
            is_indexed += [index is not None] * (example.ndim if _masks_in([index]) else 1)
        _require(bool(vectors or masks))
        first, count = is_indexed.index(True), sum(is_indexed)
        axis = first if all(is_indexed[first : first + count]) else 0
        return axis, self.made[x].rank - count + 1, vectors + masks

    def _positions(self, indices: Sequence[Any], length: Length) -> list[Value | None]:
        """The indices, with each mask as a vector for each of its axes."""
        positions = list[Value | None]()
        for index in indices:
            if _masks_in([index]):
                mask = cast(self.made[index], DType.i1)
                positions += _unraveled(_true_places(mask, length), mask.shape)
            else:
                positions.append(index and self.made[index])
        return positions

    def _masked_scatter(self, node: fx.Node, x: fx.Node, mask: fx.Node, source: fx.Node) -> None:
        axis, length = self._only_padded_axis(_example(source))
        _require(axis == 0 and not self.is_padded(node))
        flags = ops.broadcast_to(self.made[mask], self.type_of(_example(node)).shape)
        held = length.size * cast(product(self.made[source].shape[1:]), DType.i64)
        message = "masked_scatter: the mask selects more elements than the source has"
        indexing.check_all(_length_of(flags).size <= held, "RuntimeError", message)
        self.add_call(node)

    def _total(self, node: fx.Node, x: fx.Node, dims: Sequence[int] | None) -> Value:
        (axis, length), out = self._only_padded_axis(_example(x)), self.type_of(_example(node))
        terms = widen(cast(self.made[x], out.dtype))
        axes = axes_of(terms, dims)
        total = ops.sum_(ops.where(length.is_real(terms.rank, axis), terms, 0), axes)
        if _name_of(node) == "mean":
            others = product(terms.shape[each] for each in axes if each != axis)
            total = total / cast(length.size * cast(others, DType.i64), total.dtype)
        return ops.reshape(cast(total, out.dtype), out.shape)

    def _reshape(self, node: fx.Node, x: fx.Node) -> Value:
        (old_axis, old), (axis, new) = (self._only_padded_axis(_example(n)) for n in (x, node))
        value, out = self.made[x], self.type_of(_example(node))
        is_same_rows = product(value.shape[:old_axis]) == product(out.shape[:axis])
        _require(old is new and is_same_rows and value.dtype is out.dtype)
        return ops.reshape(value, out.shape)

    def _row_wise(self, node: fx.Node, name: str, given: Sequence[Any]) -> None:
        operands = [_example(each) for each in node.all_input_nodes if self.is_padded(each)]
        found = [self._only_padded_axis(each) for each in [*operands, *tree_leaves(_example(node))]]
        _require(bool(operands and name))
        if name in _ALONG_AXES and torch.Tag.pointwise not in node.target.tags:  # type: ignore[union-attr]
            named = dict(zip(schemas.argument_names(node.target), given, strict=True))
            dims = tree_leaves(named.get("dim", named.get("dims")))
            _require(found[0][0] not in [each % operands[0].ndim for each in dims])
        elif name in ("index", "embedding"):
            _require(not self.is_padded(given[0]))
        else:
            _require(name in _ROW_WISE or _is_pointwise(node) or _is_fill(node))
        with _checking_real_rows(_agreed([length for _, length in found])):
            self.add_call(node)


def _name_of(node: fx.Node) -> str:
    """That of an ATen op, without its overload."""
    return str(node.target).split(".")[1] if str(node.target).startswith("aten.") else ""


def _example(node: Any) -> Any:
    return node.meta["val"]


def _require(holds: bool) -> None:
    if not holds:
        raise Unsupported(DEPENDS_ON_DATA)


def _is_pointwise(node: Any) -> bool:
    tags = node.target.tags
    return torch.Tag.pointwise in tags and torch.Tag.nondeterministic_seeded not in tags


def _masks_in(indices: Any) -> list[fx.Node]:
    return [each for each in indices if each is not None and _example(each).dtype in _MASKS]


def _is_fill(node: Any) -> bool:
    """Whether it is `x[mask] = number`, which is elementwise."""
    if node.target is not aten.index_put.default:
        return False
    _, (*skipped, mask), value, accumulate = schemas.in_order(node.target, node.args, node.kwargs)
    is_alone = not any(skipped) and mask is not None and _example(mask).dtype is torch.bool
    return is_alone and not (_example(value).ndim or accumulate)


def _length_of(mask: Value) -> Length:
    return Length(mask.size, ops.sum_(cast(mask, DType.i64), range(mask.rank)))


def _agreed(lengths: Sequence[Length]) -> Length:
    first, *others = lengths
    for other in others:
        if other is not first:
            message = "a mask selects another number of elements than the tensor that it meets has"
            indexing.check_all(ops.equal(first.size, other.size), "RuntimeError", message)
    return first


def _true_places(mask: Value, length: Length) -> Value:
    """Where the flattened mask is true, in order. The last place fills the rest."""
    flat = ops.flatten(mask)
    places = ops.iota(flat.shape, 0)
    last = ops.maximum(ops.reduce(prims.reduce_max, ops.where(flat, places, 0), [0]), 0)
    rows = ops.where(flat, prims.cumsum(cast(flat, DType.i64), axis=0) - 1, -1)
    return prims.scatter(ops.broadcast_to(last, [length.bound]), rows, places, accumulate=False)


def _unraveled(places: Value, shape: Sequence[Dim]) -> list[Value]:
    coordinates = list[Value]()
    for size in shape[:0:-1]:
        divisor = cast(size or 1, DType.i64)
        outer = places / divisor
        coordinates.insert(0, places - outer * divisor)
        places = outer
    return [places, *coordinates]


@contextlib.contextmanager
def _checking_real_rows(length: Length) -> Iterator[None]:
    """If no row is real, the padding repeats none, and must not fail a check."""
    with building(built := Graph()):
        yield
    for node in built.nodes:
        if node.op is prims.check:
            prims.check.apply(node.operands[0] | ops.equal(length.size, 0), **node.attributes)
        else:
            emit(node)

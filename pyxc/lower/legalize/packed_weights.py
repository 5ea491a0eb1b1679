"""Keeps narrow weights narrow: their matmuls read packed words, and widen them in registers."""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from pyxc.ir import ops, prims
from pyxc.ir.analysis import Dependence, Source
from pyxc.ir.dims import product
from pyxc.ir.dtypes import Array, DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.library import packing
from pyxc.ir.prims.packed import FORMATS, PANEL
from pyxc.ir.rewrite import Replacement, on, rewrite, unchanged, with_original
from pyxc.ir.types import static
from pyxc.lower.fusion.matmuls import MAX_CONTRACTION_LENGTH
from pyxc.lower.legalize.images import convolution_as_matmul
from pyxc.lower.legalize.quantized import (
    Quantized,
    is_byte,
    is_integral,
    one_of_each,
    quantized,
    run_length,
)

HALVES = (DType.f16, DType.bf16)
# A smaller matrix of floats stays in the cache, whatever its width.
_MIN_FLOATS = 1 << 14
# The products of more bytes than this could overflow their sum, or its correction.
_MAX_DOT_LENGTH = 1 << 15


def pack_weights(graph: Graph) -> Graph:
    """Packs the parameters of matmuls and convolutions that are quantized or in half precision."""
    return Packer(HALVES).run(graph)


def pack_quantized_weights(graph: Graph) -> Graph:
    """Packs only those that are quantized, for a target that reads half precision as it lies."""
    return Packer(()).run(graph)


class _Weights(NamedTuple):
    """A matrix `[n, k]` that is `(codes - zero) * scale`. The last two are `[n, groups]`."""

    format: str
    codes: Value
    zero: Value | None = None
    scale: Value | None = None

    @property
    def has_groups(self) -> bool:
        return self.scale is not None and self.scale.shape[1] != 1


class Packer:
    """`floats` are the dtypes that it packs, beside integers.

    An export also gives `known`, which computes a value from the parameters, and the parameters
    whose `tables` it should pack. It then stores the values in `fixed`, and not their sources.
    """

    def __init__(
        self,
        floats: Collection[DType],
        known: Callable[[Value], Array] | None = None,
        tables: Collection[Value] = (),
    ) -> None:
        self._floats, self._known, self._tables = floats, known, tables
        # Each has a word that says what it is.
        self.fixed: dict[Value, str] = {}

    def run(self, graph: Graph) -> Graph:
        if not any(
            graph.inputs[at].dtype in (*self._floats, DType.i8, DType.u8) for at in graph.parameters
        ):
            return graph

        def on_weights(
            position: int, rule: Callable[[Node], Replacement]
        ) -> Callable[..., Replacement]:
            def limited(node: Node, original: Node) -> Replacement:
                weights = original.operands[position]
                is_fixed = sources[weights] is Source.PARAMETERS and not weights.type.is_empty
                varies = sources[original.result] is Source.INPUTS and not node.result.type.is_empty
                return rule(node) if is_fixed and varies else None

            limited.__name__ = rule.__name__
            return with_original(limited)

        sources = Dependence(graph)
        graph = rewrite(
            graph, on(prims.convolution)(on_weights(1, self._convolution)), in_regions=unchanged
        )
        sources = Dependence(graph)
        rules = (
            on(prims.matmul)(on_weights(1, self._matmul)),
            on(prims.gather)(on_weights(0, self._gather)),
        )

        @on(prims.reduce_sum)
        @with_original
        def note_sums(node: Node, original: Node) -> None:
            """A model that corrects for a zero point itself would need its weights twice."""
            if sources[original.result] is Source.PARAMETERS and quantized(
                node.operands[0], DType.i8
            ):
                self._fix(node.result, "sums")

        return rewrite(graph, *rules, note_sums, in_regions=unchanged)

    def _fix(self, value: Value, role: str) -> Value:
        self.fixed[value] = role
        return value

    def _weights(self, matrix: Value) -> _Weights | None:
        if parts := quantized(matrix, DType.i8):
            return self._integers(parts)
        codes = _before_widening(matrix)
        rows, length = map(static, matrix.shape)
        is_large = rows >= PANEL and rows * length >= _MIN_FLOATS
        is_wanted = codes.dtype in self._floats and (
            codes.dtype.is_half or length <= MAX_CONTRACTION_LENGTH
        )
        return _Weights(codes.dtype.name, codes) if is_large and is_wanted else None

    def _integers(self, parts: Quantized) -> _Weights | None:
        codes, offset, zero, scale = parts
        length = static(codes.shape[1])
        if zero is not None and self._known and not self._known(zero).any():
            zero = None
        if offset:
            zero = ops.full(codes.type.with_dtype(DType.f32), 0) if zero is None else zero
        group = math.gcd(run_length(zero, length), run_length(scale, length))
        format, values = "i8", self._known(codes) if self._known else None
        if values is not None and values.min() >= -8 and values.max() < 8 and group % 8 == 0:
            format = "i4"
        if group != length and group % len(FORMATS[format].places):
            return None
        if zero is not None:
            zero = ops.convert(one_of_each(zero, group), DType.f32) + offset
        return _Weights(format, codes, zero, None if scale is None else one_of_each(scale, group))

    def _words(self, weights: _Weights) -> Value:
        codes, count = weights.codes, len(FORMATS[weights.format].places)
        padded = ops.pad_end(codes, 1, -static(codes.shape[1]) % count)
        return self._fix(packing.to_panels(packing.to_words(padded, weights.format)), "words")

    def _scales(self, scale: Value) -> Value:
        """In a half type if they are known to lose nothing by that."""
        scale = _before_widening(scale)
        if self._known and not scale.dtype.is_half:
            values = self._known(scale)
            with np.errstate(over="ignore"):
                exact = (each for each in HALVES if (values.astype(each.numpy) == values).all())
                scale = ops.convert(scale, next(exact, DType.f32))
        return self._fix(packing.to_panels(scale), "scales")

    def _convolution(self, node: Node) -> Replacement:
        images, filters = node.operands
        if node["groups"] != 1:
            return None
        if not (parts := quantized(filters, DType.i8)):
            stored = _before_widening(filters).dtype
            is_narrow = (
                stored.is_half and stored in self._floats and static(filters.size) >= _MIN_FLOATS
            )
            return convolution_as_matmul(node) if is_narrow else None
        missing = -static(filters.shape[1]) % len(FORMATS["i8"].places)
        wider = _with_channels(parts, missing) if missing and quantized(images, DType.u8) else None
        if wider is not None:
            # With whole words in each pixel, the kernel reads the patches in place.
            operands = ops.pad_end(images, 1, missing), ops.convert(wider, filters.dtype)
            node = Node(node.op, operands, node.attributes, node.result_types)
        return convolution_as_matmul(node)

    def _matmul(self, node: Node) -> Replacement:
        x, y = node.operands
        if x.rank != 2 or x.dtype not in (DType.f32, *HALVES, DType.i32):
            return None
        x = ops.swap_axes(x) if node.attributes.get("transpose_x") else x
        weights = self._weights(y if node.attributes.get("transpose_y") else ops.swap_axes(y))
        if weights is None:
            return None
        inputs = _quantized_rows(x) if weights.codes.dtype is DType.i8 else None
        if x.dtype is DType.i32 and (inputs is None or weights.zero is not None):
            return None
        if inputs:
            result = self._integer_product(inputs, weights, wraps=x.dtype is DType.i32)
        else:
            is_narrow = (narrow := _before_widening(x)).dtype is weights.codes.dtype is DType.bf16
            result = self._product(narrow if is_narrow else ops.convert(x, DType.f32), weights)
        if weights.scale is not None and not weights.has_groups:
            scale = self._fix(ops.convert(ops.flatten(weights.scale), DType.f32), "scales")
            result = ops.convert(result, DType.f32) * scale
        if weights.zero is not None:
            result = ops.convert(result, DType.f32) - self._from_zero_points(x, weights)
        return ops.convert(result, x.dtype)

    def _product(self, x: Value, weights: _Weights) -> Value:
        """It applies the scales of groups, but not those of whole rows."""
        words, columns = self._words(weights), weights.codes.shape[0]
        length = words.shape[1] * len(FORMATS[weights.format].places)
        scales = (
            [self._scales(weights.scale)]
            if weights.scale is not None and weights.has_groups
            else []
        )
        x = ops.pad_end(x, 1, length - x.shape[1])
        flat = prims.packed_matmul(x, words, *scales, format=weights.format, columns=columns)
        return ops.reshape(flat, (x.shape[0], columns))

    def _integer_product(self, x: Quantized, weights: _Weights, wraps: bool) -> Value:
        """A model's own integer matmul `wraps` around, and one in floats must not."""
        result = self._product(x.codes, weights)
        if not (wraps or x.zero is None or is_byte(x.zero)):
            result = ops.convert(result, DType.f32)
        if x.zero is not None or x.offset:
            zero = ops.scalar(x.offset, result.dtype)
            zero = zero if x.zero is None else zero + ops.convert(x.zero, result.dtype)
            result -= zero * ops.convert(self._fix(_row_sums(weights), "sums"), result.dtype)
        if x.scale is None:
            return result
        return ops.convert(result, DType.f32) * ops.convert(x.scale, DType.f32)

    def _from_zero_points(self, x: Value, weights: _Weights) -> Value:
        """What they add to the product, which needs only the sum of each group of `x`."""
        assert weights.zero is not None
        shifts, groups = weights.zero, weights.zero.shape[1]
        shifts = shifts if weights.scale is None else shifts * ops.convert(weights.scale, DType.f32)
        split = ops.reshape(ops.convert(x, DType.f32), (x.shape[0], groups, x.shape[1] // groups))
        return prims.matmul(ops.sum_(split, [2]), self._fix(ops.swap_axes(shifts), "shifts"))

    def _gather(self, node: Node) -> Replacement:
        """Dequantizes only the rows that it picks."""
        table, rows = node.operands
        weights = self._weights(table) if table.rank == 2 else None
        if weights is None:
            return None
        is_plain = weights.zero is None and weights.scale is None
        if not is_plain and table.dtype not in (DType.f32, *HALVES):
            return None
        is_float = weights.codes.dtype.is_float
        is_packed = _source(weights.codes) in self._tables or weights.format == "i4"
        if not is_packed and (is_float or table.dtype is weights.codes.dtype):
            return None
        rows = ops.minimum(ops.maximum(rows, 0), static(table.shape[0]) - 1)
        if is_packed:
            words = packing.gather_from_panels(self._words(weights), rows)
            codes = ops.narrow(
                packing.from_words(words, weights.format), rows.rank, 0, table.shape[1]
            )
        else:
            codes = prims.gather(weights.codes, rows)
        if is_plain:
            return ops.convert(codes, table.dtype)

        def for_each_element(picked: Value) -> Value:
            wide = ops.convert(picked, DType.f32)
            return ops.repeat_interleave(wide, rows.rank, table.shape[1] // picked.shape[-1])

        result = ops.convert(codes, DType.f32)
        if weights.zero is not None:
            result -= for_each_element(prims.gather(self._fix(weights.zero, "zeros"), rows))
        if weights.scale is not None:
            result *= for_each_element(
                packing.gather_from_panels(self._scales(weights.scale), rows)
            )
        return ops.convert(result, table.dtype)


def _with_channels(filters: Quantized, more: int) -> Value | None:
    """They get further input channels, if each filter has only one zero point and one scale."""
    codes, length = ops.pad_end(filters.codes, 1, more), static(product(filters.codes.shape[1:]))
    result = ops.convert(codes, DType.f32)
    for combine, part in (prims.sub, filters.zero), (prims.mul, filters.scale):
        if part is not None:
            if run_length(matrix := ops.flatten(part, 1), length) != length:
                return None
            column = ops.convert(ops.flatten(one_of_each(matrix, length)), DType.f32)
            result = combine(result, ops.broadcast(column, codes.shape, [0]))
    return None if filters.offset else result


def _source(x: Value) -> Value:
    while x.node and x.node.op.is_layout:
        x = x.node.operands[0]
    return x


def _before_widening(x: Value) -> Value:
    """`x` in half precision, if it is widened from that somewhere among its layout ops."""
    node = _source(x).made_by(prims.convert)
    is_widened = node and x.dtype is DType.f32 and node.operands[0].dtype.is_half
    return ops.convert(x, node.operands[0].dtype) if node and is_widened else x


def _quantized_rows(x: Value) -> Quantized | None:
    """Its parts, if it has one whole zero point and one scale for each row. Those are `[m, 1]`."""
    parts, length = quantized(x, DType.u8), static(x.shape[1])
    if parts is None or length > _MAX_DOT_LENGTH:
        return None
    if any(run_length(each, length) != length for each in parts[2:]):
        return None
    if parts.zero is not None and not is_integral(parts.zero):
        return None
    zero, scale = (None if each is None else one_of_each(each, length) for each in parts[2:])
    return Quantized(parts.codes, parts.offset, zero, scale)


def _row_sums(weights: _Weights) -> Value:
    """What `_product` gives for a row of ones."""
    codes = ops.convert(weights.codes, DType.i32)
    if weights.scale is None or not weights.has_groups:
        return ops.sum_(codes, [1])
    rows, groups = weights.scale.shape
    sums = ops.sum_(ops.reshape(codes, (rows, groups, codes.shape[1] // groups)), [2])
    return ops.sum_(ops.convert(sums, DType.f32) * ops.convert(weights.scale, DType.f32), [1])

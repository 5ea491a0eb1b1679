"""Plans a common op for new sizes without running its kernel again.

These ops treat every size above 1 alike. So a call is shrunk to a miniature with small primes for
sizes, in which sizes and strides compare as they did. The CPU's kernel runs once for each
miniature, and stays the authority on dtypes, strides and errors. Its plan is then scaled up.
"""

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch

from pyxc.capture.core import arguments, callers, layouts, structures, torch_internals
from pyxc.capture.core.storage import Layout, is_on_device
from pyxc.capture.recording.plans import CallPlan, Result, make_plan
from pyxc.lower.aten import schemas
from pyxc.lower.aten.axes import per_axis
from pyxc.lower.aten.registry import Lowering
from pyxc.lower.aten.schemas import Overload
from pyxc.support import lru

Shape = tuple[int, ...]

_PRIMES = (2, 3, 5, 7, 11, 13, 17)
_MAX_RANK = 6
_SEQUENCES = ("src", "query", "key", "value", "mask")
_MAX_TEMPLATES = 256
# Ops that treat all sizes above 1 alike, besides those tagged as pointwise or reductions.
_UNIFORM_OPS = frozenset(
    """
    mm bmm addmm baddbmm mv dot linear _softmax _log_softmax _safe_softmax _softmax_backward_data
    _log_softmax_backward_data layer_norm native_layer_norm native_layer_norm_backward
    native_batch_norm native_batch_norm_backward _native_batch_norm_legit_functional clone copy
    _to_copy fill zero masked_fill where tril triu flip cumsum sort topk embedding
    embedding_dense_backward index index_select index_add index_put _index_put_impl gather scatter
    scatter_add scatter_reduce nll_loss_forward nll_loss_backward mse_loss mse_loss_backward
    smooth_l1_loss smooth_l1_loss_backward native_dropout native_dropout_backward bernoulli uniform
    normal exponential gelu gelu_backward threshold_backward leaky_relu_backward hardtanh_backward
    """.split()
)


class _NoMiniature(Exception):
    pass


class _Scale:
    """Maps one call's sizes to those of its miniature, and back."""

    def __init__(self, named: dict[str, Any], sizes: set[int]) -> None:
        large = sorted([each for each in sizes if each > 1])
        if len(large) > len(_PRIMES):
            raise _NoMiniature
        self.small = dict(zip(large, _PRIMES, strict=False)).get
        self.large = dict(zip(_PRIMES, large, strict=False))
        self.named = named

    def shrink(self, name: str, shape: Sequence[int]) -> Shape:
        return tuple(map(self.small, shape, shape))

    def grow(self, position: int, shape: Shape) -> Shape:
        return tuple([self.large[each] if each > 1 else each for each in shape])


class _Concatenation(_Scale):
    def grow(self, position: int, shape: Shape) -> Shape:
        axis = self.named["dim"] % len(shape)
        total = sum(x.shape[axis] for x in self.named["tensors"] if x.dim() == len(shape))
        grown = super().grow(position, (*shape[:axis], 1, *shape[axis + 1 :]))
        return (*grown[:axis], total, *grown[axis + 1 :])


class _Attention(_Scale):
    """Head counts are not shrunk, since the keys' count must divide the queries'."""

    def shrink(self, name: str, shape: Sequence[int]) -> Shape:
        small = super().shrink(name, shape)
        return (small[0], shape[1], *small[2:]) if len(shape) > 2 else small

    def grow(self, position: int, shape: Shape) -> Shape:
        batch, *rest = super().grow(position, (shape[0], *shape[2:]))
        return (batch, shape[1], *rest)


class _Sequences(_Scale):
    """For a whole layer of `nn.Transformer`: only the batch and the length shrink."""

    def __init__(self, named: dict[str, Any], sizes: set[int]) -> None:
        shapes = [named[name].shape for name in _SEQUENCES if named.get(name) is not None]
        super().__init__(
            named, {n for each in shapes for n in each[: 2 if len(each) == 3 else None]}
        )

    def shrink(self, name: str, shape: Sequence[int]) -> Shape:
        if name not in _SEQUENCES:
            return tuple(shape)
        if len(shape) != (2 if name == "mask" else 3) and (name, len(shape)) != ("mask", 4):
            raise _NoMiniature
        fixed = {3: 2, 4: 1}.get(len(shape))
        return tuple(n if axis == fixed else self.small(n, n) for axis, n in enumerate(shape))

    def grow(self, position: int, shape: Shape) -> Shape:
        """The second result holds attention's weights."""
        fixed = 1 if len(shape) == 4 else None if position else 2
        return tuple(n if axis == fixed or n < 2 else self.large[n] for axis, n in enumerate(shape))


class _Windows(_Scale):
    """Shrinks an image by whole strides, until the window fits two or three times on each axis."""

    def __init__(self, named: dict[str, Any], sizes: set[int]) -> None:
        self._image = named["input" if "input" in named else "self"].shape
        super().__init__(named, {self._image[0]} if self._image else set())
        window = named["weight"].shape[2:] if "weight" in named else named["kernel_size"]
        given = (window, named["stride"] or window, named["padding"], named.get("dilation", [1]))
        settings = [per_axis(each, 2) for each in given]
        if len(self._image) != 4 or named.get("transposed") or {*map(len, settings)} != {2}:
            raise _NoMiniature
        self._steps, self._dropped = settings[1], []
        for size, width, step, _, gap in zip(self._image[2:], *settings, strict=True):
            self._dropped.append(max(0, (size - (width - 1) * gap - 1) // max(step, 1) - 1))

    def shrink(self, name: str, shape: Sequence[int]) -> Shape:
        if name in ("weight", "bias") or len(shape) != 4:
            return tuple(shape)
        steps = self._steps if name in ("input", "self") else (1, 1)
        space = [n - k * by for n, k, by in zip(shape[2:], self._dropped, steps, strict=True)]
        if shape[0] != self._image[0] or min(space) < min(2, *shape[2:]):
            raise _NoMiniature
        return (min(shape[0], 2), shape[1], *space)

    def grow(self, position: int, shape: Shape) -> Shape:
        if "grad_output" not in self.named:
            space = (size + more for size, more in zip(shape[2:], self._dropped, strict=True))
            return (self._image[0], shape[1], *space)
        return shape if position else tuple(self._image)


_SCALES: dict[str, type[_Scale]] = {
    "cat": _Concatenation,
    "_scaled_dot_product_flash_attention_for_cpu": _Attention,
    "_transformer_encoder_layer_fwd": _Sequences,
    "_native_multi_head_attention": _Sequences,
    "convolution": _Windows,
    "max_pool2d_with_indices": _Windows,
    "avg_pool2d": _Windows,
}


class _Template(NamedTuple):
    plan: CallPlan
    # The miniature's strides, one operand after another.
    strides: list[int]


class Planner:
    """Plans the calls of one overload."""

    def __init__(self, op: Overload, lowering: Lowering) -> None:
        self._op, self._lowering = op, lowering
        self._templates: dict[Hashable, _Template | None] = {}

    def plan(self, values: Sequence[Any], key: Sequence[Hashable]) -> CallPlan:
        """`key` is the recorder's. It raises as `make_plan` does."""
        if self._scale is not None:
            try:
                return self._by_miniature(values, key)
            except _NoMiniature:
                pass
        return make_plan(self._op, self._lowering, values)

    @functools.cached_property
    def _scale(self) -> type[_Scale] | None:
        functional = schemas.functional_form(self._op)
        has_out = any(each.is_out for each in schemas.arguments(self._op))
        if functional is None or has_out or schemas.is_custom(self._op):
            return None
        name = schemas.qualified_name(functional).removeprefix("aten::")
        is_tagged = not {torch.Tag.pointwise, torch.Tag.reduction}.isdisjoint(functional.tags)
        if is_tagged or name in _UNIFORM_OPS or name.removesuffix("_functional") in _UNIFORM_OPS:
            return _Scale
        return _SCALES.get(name.removesuffix("_backward"))

    @functools.cached_property
    def _names(self) -> list[str]:
        return schemas.argument_names(self._op)

    @functools.cached_property
    def _size_arguments(self) -> list[str]:
        names = structures.size_arguments(self._op)
        return [each for each in self._names if each in names]

    def _by_miniature(self, values: Sequence[Any], key: Sequence[Hashable]) -> CallPlan:
        assert self._scale is not None
        named = dict(zip(self._names, values, strict=True))
        given = [n for name in self._size_arguments for n in _as_list(named[name]) if abs(n) > 1]
        tensors = arguments.tensors_in(values)
        scale = self._scale(named, {*given, *(size for each in tensors for size in each.shape)})
        shrunk = functools.partial(self._shrunk, scale)
        # The rest of the recorder's key holds the default dtype, and how operands overlap.
        small_key = (*map(shrunk, self._names, values, key), *key[len(values) :])
        if small_key not in self._templates:
            lru.make_room(self._templates, _MAX_TEMPLATES)
            self._templates[small_key] = self._template(values, small_key)
        if (template := self._templates[small_key]) is None:
            raise _NoMiniature
        known = dict(zip(template.strides, _strides_of(tensors), strict=True))
        return _grown(template.plan, scale, values, given, known)

    def _shrunk(self, scale: _Scale, name: str, value: Any, part: Hashable) -> Hashable:
        """The argument's part of the miniature's key. `part` is its part of the recorder's key."""
        if isinstance(value, torch.Tensor) and is_on_device(value):
            small = scale.shrink(name, value.shape)
            return _Small(small, _shrunk_strides(value.shape, value.stride(), small), value.dtype)
        if isinstance(value, torch.Tensor) and not (part and value.is_floating_point()):
            # The CPU's kernel checks an index from the host against the real size.
            raise _NoMiniature
        if isinstance(value, list | tuple) and arguments.tensors_in(value):
            return _SmallList([self._shrunk(scale, name, each, None) for each in value])
        if name in self._size_arguments and type(scale) is _Scale and value is not None:
            small = scale.shrink(name, _as_list(value))
            return _SmallList(small) if isinstance(value, list | tuple) else small[0]
        return _Same(part)

    def _template(self, values: Sequence[Any], small_key: Sequence[Any]) -> _Template | None:
        """None if the call is invalid, falls back or aliases. It is then probed at full size."""
        fill, tensors = self._lowering.probe_value, arguments.tensors_in(values)
        shares = len({id(each.untyped_storage()) for each in tensors}) < len(tensors)
        if fill == "identity" or (shares and arguments.written_tensors(self._op, values)):
            return None
        try:
            with torch_internals.plain_cpu():
                small = list(map(functools.partial(_made, fill), values, small_key))
                plan = make_plan(self._op, self._lowering, small)
        except Exception as error:
            if callers.is_interrupt(error):
                raise
            return None
        is_plain = all(each is None or each.conversion is None for each in plan.results)
        return _Template(plan, _strides_of(arguments.tensors_in(small))) if is_plain else None


class _Small(NamedTuple):
    shape: Shape
    strides: Shape
    dtype: torch.dtype


class _SmallList(tuple[Any, ...]):
    pass


class _Same(NamedTuple):
    key: Hashable


def _made(fill: int, value: Any, small: Any) -> Any:
    """The miniature's argument."""
    if isinstance(small, _SmallList):
        return list(map(functools.partial(_made, fill), value, small))
    if isinstance(small, _Small):
        memory = torch.full([layouts.span(*small[:2])], fill, dtype=small.dtype, device="cpu")
        return memory.as_strided(small.shape, small.strides)
    return value if isinstance(small, _Same) else small


def _strides_of(tensors: Sequence[torch.Tensor]) -> list[int]:
    return [stride for each in tensors for stride in each.stride()]


def _as_list(value: Any) -> Sequence[int]:
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


def _shrunk_strides(shape: Sequence[int], strides: Shape, small: Shape) -> Shape:
    """Strides for the miniature, with the same order, broadcast axes and gaps."""
    if len(shape) > _MAX_RANK or 0 in shape:
        raise _NoMiniature
    if strides == layouts.contiguous_strides(shape):
        return layouts.contiguous_strides(small)
    shrunk, extent, small_extent = {0: 0}, 1, 1
    for stride, size, small_size in sorted(zip(strides, shape, small, strict=True)):
        if stride >= extent:
            shrunk[stride] = small_extent if stride == extent else 2 * small_extent
        elif stride:
            raise _NoMiniature
        if stride:
            extent, small_extent = stride * size, shrunk[stride] * small_size
    return tuple(map(shrunk.__getitem__, strides))


def _grown(
    plan: CallPlan, scale: _Scale, values: Sequence[Any], given: list[int], strides: dict[int, int]
) -> CallPlan:
    results: list[Result | None] = []
    for position, each in enumerate(plan.results):
        if each is None:
            results.append(None)
            continue
        shape = scale.grow(position, tuple(each.layout[0]))
        own = layouts.contiguous_strides(shape)
        if each.target is not None:
            own = values[each.target].stride()
        elif not each.is_contiguous:
            own = _grown_strides(each.layout, shape, strides)
        layout = (torch.Size(shape), own, each.layout[2])
        size, type_ = math.prod(shape) * layout[2].itemsize, each.type.with_shape(shape)
        results.append(Result(each.position, type_, layout, size, each.is_contiguous, each.target))
    sizes = (*given, *(n for each in results if each for n in each.layout[0] if n > 1))
    call = plan.call.structure.sized(sizes)
    call.structure, call.sizes = plan.call.structure, sizes
    return CallPlan(call, tuple(results), call.result_types[0], plan.has_checks)


def _grown_strides(small: Layout, shape: Shape, operands: dict[int, int]) -> Shape:
    """An axis of size 1 may have taken its stride from an operand."""
    known, extent, small_extent = {}, 1, 1
    for _, small_size, size in sorted(zip(small[1], small[0], shape, strict=True)):
        known[small_extent] = extent
        extent, small_extent = extent * size, small_extent * small_size
    known = {**operands, **known, small_extent: extent}
    if not known.keys() >= set(small[1]):
        raise _NoMiniature
    return tuple(map(known.__getitem__, small[1]))

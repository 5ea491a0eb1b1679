"""Resizing images, and its gradients. Positions are rounded as the CPU kernels round them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pyxc.errors import Unsupported
from pyxc.ir import ops
from pyxc.ir.dims import Dim
from pyxc.ir.dtypes import Array, DType
from pyxc.ir.graph import Value
from pyxc.ir.shape_env import assume_less
from pyxc.ir.types import Shape, static
from pyxc.lower.aten import symbolic_resize
from pyxc.lower.aten.promotion import cast, widen
from pyxc.lower.aten.registry import Out, aten, lowering
from pyxc.lower.aten.taps import LinearMap, Taps, apply_all, transpose_all

Numbers = TypeVar("Numbers", Array, Value)


def cubic_near(distance: Numbers, a: float = -0.75) -> Numbers:
    """Keys' cubic convolution kernel, for distances up to 1."""
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1


def cubic_far(distance: Numbers, a: float = -0.75) -> Numbers:
    """The same for distances from 1 to 2."""
    return ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a


class _Axis(NamedTuple):
    """An axis of `size` elements that becomes one of `length`. `real` is the type of positions."""

    size: int
    length: int
    align_corners: bool
    scale: float | None
    real: Any
    is_backward: bool

    @property
    def ratio(self) -> Any:
        if self.align_corners:
            return self.real(self.size - 1) / self.real(self.length - 1 or math.inf)
        if self.scale and self.scale > 0:
            return self.real(1 / self.scale)
        return self.real(self.size) / self.real(self.length)

    @property
    def centers(self) -> Array:
        """Measured from the source's edge, and not yet rounded."""
        return (np.arange(self.length) + 0.5) * float(self.ratio)

    @property
    def positions(self) -> Array:
        """Measured from the middle of the source's first element."""
        exact = np.arange(self.length) * float(self.ratio)
        return np.asarray(exact if self.align_corners else self.centers - 0.5, self.real)

    def split(self, positions: Array) -> tuple[Array, Array]:
        """The element before each position, and how far past it that lies, as columns."""
        before = np.minimum(np.floor(positions), self.size - 1)[:, None]
        return DType.i64.cast(before), np.clip(positions[:, None] - before, 0, 1)

    def taps(self, places: Array, weights: Array | None = None) -> Taps:
        return Taps(self.size, np.clip(places, 0, self.size - 1), weights)


def _nearest_of(axis: _Axis, usual: Array, other: Array) -> Taps:
    """The CPU has two forward kernels, chosen by size and strides. Gradients follow the usual."""
    first, second = (axis.taps(axis.split(DType.f32.cast(each))[0]) for each in (usual, other))
    if not axis.is_backward and not np.array_equal(first.places, second.places):
        raise Unsupported("the CPU's kernels disagree on the nearest elements for these sizes")
    return first


def _nearest(axis: _Axis) -> Taps:
    usual = axis._replace(real=np.float32)
    if axis.length in (axis.size, 2 * axis.size):
        usual = usual._replace(scale=None)
    steps = np.arange(axis.length)
    return _nearest_of(axis, steps * float(usual.ratio), steps * float(axis.ratio))


def _nearest_exact(axis: _Axis) -> Taps:
    return _nearest_of(axis, axis._replace(real=np.float32).centers, axis.positions + 0.5)


def _linear(axis: _Axis) -> Taps:
    if axis.length == axis.size:
        return Taps.identity(axis.size)
    before, share = axis.split(np.maximum(axis.positions, 0))
    return axis.taps(before + np.arange(2), np.hstack([1 - share, share]))


def _cubic(axis: _Axis) -> Taps:
    before, share = axis.split(axis.positions)
    return axis.taps(before + np.arange(-1, 3), np.hstack(_cubic_weights(share)))


def _cubic_weights(share: Numbers) -> list[Numbers]:
    return [cubic_far(1 + share), cubic_near(share), cubic_near(1 - share), cubic_far(2 - share)]


def _antialiased(radius: int, kernel: Callable[[Array], Array], axis: _Axis) -> Taps:
    """When an axis shrinks, the kernel widens to take in every element."""
    if axis.length == axis.size and not axis.is_backward:
        return Taps.identity(axis.size)
    stretch = max(axis.ratio, axis.real(1))
    centers, reach = axis.centers.astype(axis.real), radius * stretch
    starts, stops = (
        np.clip(DType.i64.cast(DType.f64.cast(centers + offset) + 0.5), 0, axis.size)
        for offset in (-reach, reach)
    )
    places = Taps.of_ranges(axis.size, starts, stops).places
    distances = np.abs(places - centers[:, None] + 0.5) / stretch
    weights = np.where((places < axis.size) & (distances < radius), kernel(distances), 0)
    totals = weights.sum(1, keepdims=True)
    return Taps(axis.size, places, weights / np.where(totals == 0, 1, totals))


_smooth_linear = functools.partial(_antialiased, 1, lambda x: 1 - x)
_smooth_cubic = functools.partial(
    _antialiased, 2, lambda x: np.where(x < 1, cubic_near(x, -0.5), cubic_far(x, -0.5))
)
_lanczos = functools.partial(_antialiased, 3, lambda x: np.sinc(x) * np.sinc(x / 3))

Method = Callable[[_Axis], Taps]

_FOR_SYMBOLIC_SIZES: dict[Method, Callable[[symbolic_resize.Axis], LinearMap]] = {
    _nearest: symbolic_resize.nearest,
    _nearest_exact: symbolic_resize.nearest_exact,
    _linear: symbolic_resize.linear,
    _cubic: functools.partial(symbolic_resize.cubic, weights_at=_cubic_weights),
    _smooth_linear: functools.partial(symbolic_resize.antialiased, 1, lambda x: 1 - x),
    _smooth_cubic: functools.partial(
        symbolic_resize.antialiased,
        2,
        lambda x: ops.where(x < 1, cubic_near(x, -0.5), cubic_far(x, -0.5)),
    ),
}


def _maps(
    method: Method, source: Shape, resized: Shape, dtype: DType, how: Sequence[Any], backward: bool
) -> list[LinearMap]:
    """`how` holds `align_corners`, if the op has it, and then a scale for each axis."""
    count = len(source) - 2
    align_corners = len(how) > count and how[0]
    real = DType.f64 if dtype is DType.f64 else DType.f32

    def along(size: Dim, new: Dim, scale: float | None) -> LinearMap:
        is_smooth = method in (_smooth_linear, _smooth_cubic)
        is_served = method in _FOR_SYMBOLIC_SIZES and not (is_smooth and backward)
        if is_served and not (isinstance(size, int) and isinstance(new, int)):
            axis = symbolic_resize.Axis(size, new, align_corners, scale, real)
            return _FOR_SYMBOLIC_SIZES[method](axis)
        numbers = real.numpy.type
        return method(_Axis(static(size), static(new), align_corners, scale, numbers, backward))

    return list(map(along, source[2:], resized[2:], how[-count:]))


def _resize(method: Method, out: Out, x: Value, size: object, *how: Any) -> Value:
    if not x.dtype.is_float and method not in (_nearest, _nearest_exact):
        raise Unsupported("the CPU resizes integer images in fixed point")
    maps = _maps(method, x.shape, out.shape, out.math, how, backward=False)
    return cast(apply_all(widen(x), maps), out.dtype)


def _resize_by_factors(method: Method, out: Out, x: Value, size: object, *how: Any) -> Value:
    """The form that `torch.export` keeps, whose scales come as one optional list."""
    return _resize(method, out, x, size, *how[:-1], *(how[-1] or [None] * (x.rank - 2)))


def _resize_backward(
    method: Method, out: Out, grad: Value, size: object, source_size: object, *how: Any
) -> Value:
    if method is _cubic and any(how[1:]):
        # The CPU's gradient ignores the scales if no size changes, unlike its forward pass.
        if grad.shape == out.shape:
            return grad
        if not any(
            assume_less(*s)
            for pair in zip(grad.shape, out.shape, strict=True)
            for s in (pair, pair[::-1])
        ):
            raise Unsupported("it is not known whether the image changes its size")
    maps = _maps(method, out.shape, grad.shape, out.math, how, backward=True)
    return cast(transpose_all(widen(grad), maps), out.dtype)


_METHODS: dict[str, Method] = {
    "upsample_nearest1d": _nearest,
    "upsample_nearest2d": _nearest,
    "upsample_nearest3d": _nearest,
    "_upsample_nearest_exact1d": _nearest_exact,
    "_upsample_nearest_exact2d": _nearest_exact,
    "_upsample_nearest_exact3d": _nearest_exact,
    "upsample_linear1d": _linear,
    "upsample_bilinear2d": _linear,
    "upsample_trilinear3d": _linear,
    "upsample_bicubic2d": _cubic,
    "_upsample_bilinear2d_aa": _smooth_linear,
    "_upsample_bicubic2d_aa": _smooth_cubic,
    "_upsample_lanczos2d_aa": _lanczos,
}

for _name, _method in _METHODS.items():
    # Older releases of torch have no Lanczos filter.
    if not hasattr(aten, _name):
        continue
    _forward, _backward = getattr(aten, _name), getattr(aten, f"{_name}_backward")
    lowering(_forward.default)(functools.partial(_resize, _method))
    lowering(_forward.vec)(functools.partial(_resize_by_factors, _method))
    lowering(_backward.default)(functools.partial(_resize_backward, _method))

"""Ops that only a captured graph holds: custom ops, bit views and others."""

import pytest
import torch
import torch.ao.quantization.fx._decomposed
from torch.export import Dim

import pyxc
from pyxc.capture.fx.exporting import lower
from pyxc.ir.prims.control import CheckFailed
from tests.capture.fx.exporting.evaluation import evaluated
from tests.helpers import as_tensors, assert_same, randint, randn

X, TABLE = randn(4, 6), randn(6, seed=1)
quantized = torch.ops.quantized_decomposed


def assert_exports(function, *args):
    call, _ = evaluated(function, args)
    others = [each.flip(0) for each in args]
    assert_same(call("forward", *others), function(*others))


def custom(mutates=()):
    def define(kernel):
        op = torch.library.custom_op(f"tests::{kernel.__name__}", kernel, mutates_args=mutates)
        op.register_fake(lambda x: None if mutates else torch.empty_like(x))
        return op

    return define


@custom(mutates=["x"])
def double_in_place(x: torch.Tensor) -> None:
    x.mul_(2)


@custom()
def nested(x: torch.Tensor) -> torch.Tensor:
    y = x + TABLE * torch.tensor([[1.0], [2], [3], [4]])
    torch.ops.tests.double_in_place(y[1:])
    return y / torch.dist(x, y)


@custom()
def by_length(x: torch.Tensor) -> torch.Tensor:
    return x + 1 if x.shape[0] > 3 else x - 1


@custom()
def through_numpy(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(x.numpy() * 2)


@custom()
def counting(x: torch.Tensor) -> torch.Tensor:
    return x + TABLE.add_(1)


def test_a_custom_op_may_not_hide_a_write():
    with pytest.raises(pyxc.PyxcError, match=r"tests.counting.* tensor that is not its argument"):
        lower(lambda x: counting(x), (X,))
    assert_same(TABLE, randn(6, seed=1))


def test_a_custom_op_is_inlined():
    def function(x):
        y = nested(x)
        double_in_place(y[:, 0])
        return y + torch.cond(x.sum() > 0, lambda x: by_length(x), lambda x: -by_length(x), (x,))

    assert_exports(function, X)


def test_what_a_custom_op_assumes_of_sizes_is_checked(exported):
    module = exported(lambda x: by_length(x), X, dynamic_shapes=({0: Dim.DYNAMIC},))
    assert_same(as_tensors(module(randn(9, 6))), randn(9, 6) + 1)
    with pytest.raises(ValueError, match=r"assumed|at least 4"):
        module(X[:2])


def test_a_custom_op_that_leaves_pytorch_is_named():
    with pytest.raises(pyxc.PyxcError, match=r"tests.through_numpy.* at .*numpy.*\nWrite it in"):
        lower(lambda x: through_numpy(x), (X,))


@pytest.mark.parametrize("grain", ["numbers", "tensors", "channels"])
def test_quantize_and_dequantize(grain):
    scales, zeros = TABLE.abs() / 50, randint(9, 6)
    kind, overload, parameters = {
        "numbers": ("tensor", "default", (0.02, 3)),
        "tensors": ("tensor", "tensor", (scales[0], zeros[0])),
        "channels": ("channel", "default", (scales, zeros, 1)),
    }[grain]
    there, back = (
        getattr(getattr(quantized, f"{verb}_per_{kind}"), overload)
        for verb in ("quantize", "dequantize")
    )
    limits = *parameters, -128, 127, torch.int8
    assert_exports(lambda x: back(there(x * 3, *limits), *limits), X)


DTYPES = "uint8 int16 float16 bfloat16 int32 float32 int64 float64 complex64 complex128".split()


@pytest.mark.parametrize("held", ["uint8", "bfloat16", "int32", "float64", "complex64"])
def test_bit_views_keep_every_bit(exported, held):
    def function(x):
        views = [x.view(getattr(torch, name)).flip(0) for name in DTYPES]
        return [each.view(torch.uint8) for each in views]

    # Many of these are NaNs of the half types, signaling ones included.
    bits = torch.cat([randint(256, 60, 32), 255 - randint(4, 60, 32), 127 - randint(4, 60, 32)])
    x = bits.to(torch.uint8).view(getattr(torch, held))
    assert_same(as_tensors(exported(function, x)(x)), function(x))


def test_a_write_through_a_bit_view():
    def function(x):
        y = x.clone()
        y.view(torch.int16)[:, ::2] &= 0x700
        y.view(torch.int32)[0] ^= -(2**31)
        return y + (x > 0).view(torch.uint8) + (x < 1).to(torch.int8).view(torch.bool)

    assert_exports(function, X)
    call, _ = evaluated(lambda x: x.view(torch.bool), (torch.ones(2, dtype=torch.int8),))
    with pytest.raises(CheckFailed):
        call("forward", torch.tensor([1, 2], dtype=torch.int8))


def test_foreach_ops():
    def function(x):
        parts = [x.clone(), x[0] * 2]
        torch._foreach_lerp_(parts, [x.sin(), x[1]], 0.25)
        return sum(torch._foreach_mul(parts, torch._foreach_norm(parts)))

    assert_exports(function, X)


def test_negated_views():
    assert_exports(lambda x: torch.complex(x, x * 2).conj().imag + torch._neg_view(x)[0], X)


def test_a_write_through_strides():
    def function(x):
        y = x.T * 2
        y.as_strided((2, 3), (7, 2), 1).add_(x[:2, :3])
        return y + 1

    assert_exports(function, X)


@pytest.mark.parametrize("name", ["bartlett", "blackman", "hamming", "hann"])
def test_a_window(name):
    window = getattr(torch, f"{name}_window")
    rest = (0.6, 0.3) if name == "hamming" else ()

    def function(x):
        return torch.stack([x * window(7), x * window(7, False, *rest), x * window(1)])

    assert_exports(function, randn(7))


@pytest.mark.parametrize(("batch", "length"), [((), None), ((3,), 40)])
def test_an_inverse_spectrogram(batch, length):
    def function(size, phase):
        spectrum, window = torch.polar(size.exp(), phase), torch.hann_window(12)
        return torch.istft(spectrum, 16, 4, 12, window, length=length)

    assert_exports(function, randn(*batch, 9, 12), randn(*batch, 9, 12, seed=1))

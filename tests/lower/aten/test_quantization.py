"""The lowerings of quantized ops give exactly what their CPU kernels do."""

import pytest
import torch

from pyxc.lower.aten.schemas import quantized_ops as q
from tests.helpers import assert_same, moved, randint, randn

FLOATS = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
BYTES = -128, 127, torch.int8


def assert_exact(dev, op, *args, **kwargs):
    got, wanted = op(*moved(args, dev), **kwargs), op(*args, **kwargs)
    torch.testing.assert_close(moved(got, "cpu"), wanted, rtol=0, atol=0)


def codes(*shape, dtype=torch.int8):
    return randint(256, *shape).to(dtype)


@FLOATS
def test_per_tensor(dev, dtype):
    numbers, tensors = (0.013, 3), (torch.tensor([0.013], dtype=torch.float64), torch.tensor(3))
    for name, given in [("default", numbers), ("tensor", tensors)]:
        x = randn(40, 50, dtype=dtype).T
        assert_exact(dev, getattr(q.quantize_per_tensor, name), x, *given, *BYTES)
        dequantize = getattr(q.dequantize_per_tensor, name)
        assert_exact(dev, dequantize, codes(9, 50), *given, *BYTES, out_dtype=dtype)
    limits = torch.tensor(-8), torch.tensor(7), torch.int8
    assert_exact(dev, q.quantize_per_tensor.tensor2, x, *tensors, *limits)
    for choose in (q.choose_qparams, q.choose_qparams_symmetric):
        for each in (x, x.abs(), x * 0):
            assert_exact(dev, choose.tensor, each, *BYTES[:2], 1e-4, torch.int8)


@FLOATS
@pytest.mark.parametrize("scale_dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("axis", "zero_dtype"), [(0, torch.int64), (-1, torch.int8)], ids=str)
def test_per_channel(dev, dtype, scale_dtype, axis, zero_dtype):
    scales, zeros = (randn(7).abs() / 50).to(scale_dtype), codes(7).to(zero_dtype)
    x = randn(7, 30, 7, dtype=dtype)
    assert_exact(dev, q.quantize_per_channel, x, scales, zeros, axis, *BYTES)
    for each in (zeros, None):
        given = codes(7, 30, 7), scales, each, axis, *BYTES
        assert_exact(dev, q.dequantize_per_channel, *given, out_dtype=dtype)


def test_a_range_with_a_nan_raises(dev):
    x = torch.tensor([1, torch.nan], device=dev)
    with pytest.raises(RuntimeError, match="has a NaN"):
        q.choose_qparams.tensor(x, *BYTES[:2], 1e-4, torch.int8)[0].cpu()


@FLOATS
def test_a_matmul_with_int8_weights(dev, dtype):
    given = randn(5, 32, dtype=dtype), codes(8, 32), randn(8, dtype=dtype) / 99
    assert_same(torch._weight_int8pack_mm(*moved(given, dev)), torch._weight_int8pack_mm(*given))


def test_int8_weights_whose_rows_would_crash_the_cpus_kernel(dev):
    x, weights, scales = randn(5, 7).bfloat16(), codes(8, 7), randn(8).bfloat16() / 99
    wanted = (x.float() @ weights.float().T * scales.float()).bfloat16()
    assert_same(torch._weight_int8pack_mm(*moved((x, weights, scales), dev)), wanted)


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8], ids=str)
def test_an_integer_matmul(dev, dtype):
    if dtype is torch.uint8 and torch.__version__ < "2.12":
        pytest.skip("the CPU refuses it")
    x, y = codes(5, 32, dtype=dtype), codes(32, 8)
    # Without VNNI, PyTorch's own kernel may saturate.
    assert_same(torch._int_mm(x.to(dev), y.to(dev)), x.int() @ y.int())

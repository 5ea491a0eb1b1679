"""Elementwise functions over their whole range, held to a relative error and to zero's sign."""

import pytest
import torch

from tests.helpers import INF, NAN, count, randn

SPECIAL = [0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 8.0, 1000.0, 0.999, 1.001, 89.0, 709.0, INF, NAN]
DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
# In units of the dtype's epsilon.
ALLOWED_ERROR = 4

UNARY = {
    "trigonometry": "sin cos tan asin acos atan angle deg2rad rad2deg",
    "exponentials": "sinh cosh asinh acosh atanh exp2 expm1 log1p log2 log10",
}
EXACT_UNARY = "round trunc frexp signbit isinf isposinf isneginf nan_to_num"
EXACT_BINARY = "copysign nextafter fmod remainder floor_divide"


def numbers(dtype, steps=200):
    """Both signs of special values, ordinary ones, and sizes from tiny to huge."""
    reach = {torch.float64: 300, torch.float16: 4}.get(dtype, 37)
    sizes = torch.logspace(-reach, reach, steps, dtype=torch.float64)
    sizes = torch.cat([torch.tensor(SPECIAL), sizes, 3 * randn(steps).abs()]).to(dtype)
    return torch.cat([sizes, -sizes])


def pairs(dtype):
    x = numbers(dtype, steps=8)
    # The CPU's vectorized remainder is NaN where the quotient overflows.
    x = x[~(x.isfinite() & (x.abs().double().log10().abs() > 18) & (x != 0))]
    return [each.flatten() for each in torch.meshgrid(x, x, indexing="ij")]


def assert_close(got, want, error, label):
    if isinstance(want, tuple):
        for got_part, want_part in zip(got, want, strict=True):
            assert_close(got_part, want_part, error, label)
        return
    got, limits = got.cpu(), {"rtol": 0, "atol": 0}
    if error:
        info = torch.finfo(want.dtype)
        limits = {"rtol": error * info.eps, "atol": info.tiny}
    torch.testing.assert_close(got, want, **limits, equal_nan=True, msg=lambda m: f"{label}: {m}")
    zeros = (want == 0) & (got == 0)
    assert torch.equal(got[zeros].signbit(), want[zeros].signbit()), f"{label}: a zero's sign"


def check(names, operands, device, error):
    functions = {name: getattr(torch, name) for name in names.split()}
    placed = [each.to(device) for each in operands]
    results = {name: function(*placed) for name, function in functions.items()}
    for name, function in functions.items():
        if error:
            want = function(*(each.double() for each in operands)).to(operands[0].dtype)
        else:
            want = function(*operands)
        assert_close(results[name], want, error, name)
    assert count("executions") == 1


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
@pytest.mark.parametrize("group", UNARY)
def test_elementary_functions(group, dtype, compiled):
    check(UNARY[group], [numbers(dtype)], compiled, ALLOWED_ERROR)


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
def test_angles_and_lengths(dtype, compiled):
    check("atan2 hypot", pairs(dtype), compiled, ALLOWED_ERROR)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_exact_unary_ops(dtype, compiled):
    check(EXACT_UNARY, [numbers(dtype)], compiled, 0)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_exact_binary_ops(dtype, compiled):
    check(EXACT_BINARY, pairs(dtype), compiled, 0)


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
def test_powers_of_the_base_are_exact(dtype, compiled):
    twos, tens = torch.arange(-120, 120, dtype=dtype), torch.arange(11, dtype=dtype)
    results = twos.to(compiled).exp2(), (2**twos).to(compiled).log2()
    results += ((10**tens).to(compiled).log10(),)
    assert_close(results, (2**twos, twos, tens), 0, "powers")


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
def test_whole_powers_are_exact(dtype, compiled):
    bases = torch.tensor([2, 2, -2, 5, 10, 0.5, -0.0, INF], dtype=dtype)
    exponents = torch.tensor([100, -100, 19, 2, 10, -7, 3, -2], dtype=dtype)
    check("pow", [bases, exponents], compiled, 0)


@pytest.mark.parametrize("function", [torch.floor_divide, torch.remainder, torch.fmod])
def test_integer_division_by_zero_raises_late(function, dev):
    top, bottom = torch.tensor([4, 5]).to(dev), torch.tensor([2, 0]).to(dev)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        function(top, bottom).cpu()
    assert function(top, top).tolist() == function(top.cpu(), top.cpu()).tolist()


@pytest.mark.parametrize("dtype", DTYPES[2:], ids=str)
def test_a_round_trip_through_a_half_type_rounds(dtype, compiled):
    def program(x):
        return x.to(dtype).float(), (x + 1).to(dtype).view(2, -1).t().double()

    x = numbers(torch.float32)
    x = x[~(x.abs() < 1e-4)]
    assert_close(program(x.to(compiled)), program(x), 0, "round trip")

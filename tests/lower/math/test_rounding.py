"""Rounding that programs rely on: no fused multiply-adds, small errors, and no early limits."""

import numpy as np
import pytest
import torch

from pyxc.ir import prims
from pyxc.ir.builder import trace
from pyxc.ir.dtypes import DType
from pyxc.ir.types import TensorType
from pyxc.lower import pipeline
from pyxc.runtime.iree_compile import compile_module
from pyxc.runtime.targets import TARGETS
from tests.helpers import assert_matches_cpu, randn, run_python
from tests.ir import agreement
from tools.checks import accuracy

MAX_ULPS = 6


def differences_of_squares(dtype):
    """`log1p` keeps the second of them out of pyxc's own kernels."""

    def body(a, b):
        wide, other = (prims.log1p(prims.abs_(each)) for each in (a, b))
        return [a * a - b * b, prims.log1p(prims.abs_(prims.rem(wide * wide - other * other, b)))]

    x = dtype.cast(np.linspace(1, 200, 67))
    return trace(body, *[TensorType(dtype, x.shape)] * 2), [x, x.copy()]


@pytest.mark.parametrize("dtype", [DType.f32, DType.f64], ids=str)
def test_a_product_is_rounded_before_it_is_added(dtype):
    assert not np.any(agreement.compiled(*differences_of_squares(dtype))[0])


@pytest.mark.slow
def test_a_product_is_rounded_before_it_is_added_on_a_gpu(gpu):
    assert not np.any(agreement.compiled(*differences_of_squares(DType.f32), gpu)[0])


def test_a_mask_may_be_added_before_the_scale(compiled):
    def attend(device):
        q, k, v = (randn(2, 37, 24, seed=seed).to(device) for seed in range(3))
        is_real = torch.arange(37) < 30
        mask = torch.where(is_real[:, None] & is_real, 0.0, torch.finfo(torch.float32).min)
        return ((q @ k.mT + mask.to(device)) * 24**-0.5).softmax(-1) @ v

    assert_matches_cpu(attend, compiled)


def test_square_roots_are_correctly_rounded_on_cuda():
    graph, cuda = trace(prims.sqrt, TensorType(DType.f32, (64,))), TARGETS["cuda"]
    program = compile_module(pipeline.iree_stablehlo(graph, "cuda"), cuda, cuda.default_variant())
    assert b"sqrt.rn.f32" in program
    assert b"sqrt.approx" not in program


def assert_accurate(names, device):
    for name, found in accuracy.measure(names, device, accuracy.arguments(8)).items():
        assert found.ulps <= MAX_ULPS, f"{name} at {found.worst_at}"
        assert not len(found.early), f"{name} reaches a limit at {found.early[:4].tolist()}"


def test_functions_saturate_no_earlier_than_on_the_cpu(compiled):
    assert_accurate(["tanh", "erf", "atan", "mish", "ndtr", "gelu_tanh"], compiled)


@pytest.mark.slow
def test_every_function_is_accurate(compiled):
    assert_accurate(accuracy.FUNCTIONS, compiled)


@pytest.mark.slow
def test_functions_saturate_no_earlier_on_a_gpu(gpu):
    table = run_python("-m", "tools.checks.accuracy", "--target", gpu, "tanh", "erf", "atan")
    rows = [line.split("|")[1:-1] for line in table.strip().splitlines()[2:]]
    assert [(float(row[1]) <= MAX_ULPS, row[4].strip()) for row in rows] == [(True, "0")] * 3

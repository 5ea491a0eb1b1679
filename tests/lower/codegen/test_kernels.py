"""Fusion, and the loops that are written for each kernel."""

import math
import random

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import pyxc
from pyxc.ir import prims
from pyxc.ir.builder import trace
from pyxc.ir.dtypes import DType
from pyxc.ir.text import parse
from pyxc.ir.types import TensorType
from pyxc.lower import pipeline
from tests.helpers import INF, NAN, assert_matches_cpu, assert_same, count, randn
from tests.ir.agreement import assert_agree, evaluated
from tests.ir.agreement import compiled as run_compiled
from tests.lower.codegen.random_kernels import random_case


def fused(graph):
    return pipeline.run_passes(graph, pipeline.passes_for("cpu"))


def kernels_for(*tensors):
    return [node for node in fused(parse(pyxc.dump(*tensors))).walk() if node.op is prims.kernel]


def test_fusion_keeps_the_result():
    for seed in range(60):
        graph, inputs, _ = random_case(seed)
        try:
            assert_agree(evaluated(fused(graph), inputs), evaluated(graph, inputs))
        except Exception as error:
            error.add_note(f"with seed {seed}")
            raise


@pytest.mark.parametrize("symbolic", [False, True], ids=["fixed", "symbolic"])
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_the_loops_agree_with_the_evaluator(seed, symbolic):
    graph, inputs, _ = random_case(seed, strands=6, symbolic=symbolic)
    assert_agree(run_compiled(pipeline.optimize(graph), inputs), evaluated(graph, inputs))


def random_operands(rng):
    batch = rng.choice([(), (), (1,), (3,), (2, 1)])
    rows, columns = rng.choice([1, 2, 5, 6, 7, 49, 200]), rng.choice([2, 32, 33, 48, 100, 1100])
    depth = rng.choice([2, 3, 64, 300])

    def matrices(*shape):
        seed = rng.randrange(1000)
        is_swapped = rng.random() < 0.5
        return randn(*batch, *shape[::-1], seed=seed).mT if is_swapped else randn(*batch, *shape)

    return matrices(rows, depth) / depth**0.5, matrices(depth, columns)


def test_products_of_every_shape_are_right(compiled):
    rng = random.Random(0)
    pairs = [random_operands(rng) for _ in range(20)]
    pairs += [(randn(300, 1), randn(1, 300)), (randn(10240, 8).T / 100, randn(10240, 24))]
    products = [x.to(compiled) @ y.to(compiled) for x, y in pairs]
    assert_same(products, [x @ y for x, y in pairs])
    assert count("compile_retries") == 0


def test_a_product_of_prime_depth_does_not_drift(compiled):
    x = torch.full([300_007, 8], 0.1).to(compiled)
    assert_same([x.T @ x, x[:, 0] @ x[:, 1]], [torch.full([8, 8], 3000.07), torch.tensor(3000.07)])


def test_an_integer_product_of_symbolic_size():
    graph = parse("""graph(%x: i64[n, n], %y: i64[3, n]) {
      %product = matmul %x, %y, transpose_y=true
      return %product
    }""")
    inputs = [np.arange(400).reshape(20, 20), np.arange(60).reshape(3, 20)]
    assert_agree(run_compiled(graph, inputs), evaluated(graph, inputs))


def test_padding_hides_no_infinity(compiled):
    x, y = torch.full([64, 64], torch.inf), torch.ones(64, 33)
    assert_same(x.to(compiled) @ y.to(compiled), x @ y)


def test_an_extreme_is_nan_wherever_the_nan_lies(compiled):
    x = randn(37, 37).masked_fill(torch.eye(37, dtype=torch.bool), NAN)
    x[5, 5], x[6] = INF, -INF
    assert_matches_cpu(
        lambda d: [f(x.to(d), axis) for f in (torch.amax, torch.amin) for axis in (0, 1)], compiled
    )


def test_erf_is_precise_and_reaches_one():
    sizes = [*np.geomspace(1e-30, 10, 4000), *np.linspace(0, 5, 4000), 1e30, INF, NAN]
    x = np.array([*sizes, *(-each for each in sizes)], np.float32)
    ((y,), _) = run_compiled(trace(prims.erf, TensorType(DType.f32, x.shape)), [x])
    np.testing.assert_allclose(y, [math.erf(each) for each in x], rtol=4e-7)
    assert set(abs(y[abs(x) > 4])) == {np.nanmax(y)} == {1}
    assert (np.signbit(y) == np.signbit(x))[x == 0].all()


def test_rounding_to_half_precision_matches_the_cpu_in_every_bit(compiled):
    ties = [1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 1 + 3 * 2**-11, 3.4e38, 65520, INF, NAN, -0.0]
    x = torch.cat([randn(100), torch.tensor(ties)])
    for dtype in (torch.bfloat16, torch.float16):
        got = x.to(compiled).to(dtype).cpu()
        torch.testing.assert_close(got, x.to(dtype), rtol=0, atol=0, equal_nan=True)


@torch.no_grad()
def test_a_layer_is_its_product_and_one_copy_of_the_weights(dev):
    layer, x = torch.nn.Linear(64, 96).to(dev), randn(32, 64).to(dev)
    assert len(kernels_for(F.gelu(layer(x)) * randn(32, 96).to(dev))) == 2
    assert len(kernels_for(F.layer_norm(layer(x), [96]).softmax(1))) == 2


def test_a_convolution_reads_its_patches_in_place(dev):
    x, filters = randn(1, 16, 20, 20).to(dev), randn(32, 16, 3, 3).to(dev)
    y = F.conv2d(x, filters, padding=1).relu()
    assert max(each.size for kernel in kernels_for(y) for each in kernel.results) == y.numel()

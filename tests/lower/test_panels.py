import random

import torch

import pyxc
from pyxc import pipeline
from pyxc.ir.text import parse, to_text
from tests.helpers import assert_same, count, randn


def random_operands(rng):
    batch = rng.choice([(), (), (1,), (3,), (2, 1)])
    rows, columns = rng.choice([1, 2, 5, 6, 7, 49, 200]), rng.choice([32, 33, 48, 100])
    depth = max(rng.choice([1, 3, 64]), -(-(1 << 16) // (rows * columns)))

    def matrices(*shape):
        seed = rng.randrange(1000)
        is_swapped = rng.random() < 0.5
        return randn(*batch, *shape[::-1], seed=seed).mT if is_swapped else randn(*batch, *shape)

    return matrices(rows, depth) / depth**0.5, matrices(depth, columns)


def test_products_of_every_shape_are_right(compiled):
    rng = random.Random(0)
    pairs = [random_operands(rng) for _ in range(16)]
    pairs.append((randn(300, 1), randn(1, 300)))
    products = [x.to(compiled) @ y.to(compiled) for x, y in pairs]
    optimized = parse(pyxc.dump(*products))
    rewritten = to_text(pipeline.run_passes(optimized, pipeline.passes_for("cpu")))
    assert rewritten.count("= panel_matmul") == len(pairs)
    assert_same(products, [x @ y for x, y in pairs])
    assert count("compile_retries") == 0


def test_padding_hides_no_infinity(compiled):
    x, y = torch.full([64, 64], torch.inf), torch.ones(64, 33)
    assert_same(x.to(compiled) @ y.to(compiled), x @ y)

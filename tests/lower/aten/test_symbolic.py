import pytest
import torch

from pyxc.compiler.program import Program
from pyxc.errors import IRError
from pyxc.ir.dtypes import DType
from pyxc.lower import pipeline
from pyxc.runtime.buffers import Buffer
from tests.helpers import assert_same, count, lowered_export, randn
from tools.models import Block


@pytest.fixture(scope="module")
def block():
    torch.manual_seed(0)
    model = Block(width=32, heads=4).eval()
    sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("sequence")}
    return model, *lowered_export(model, randn(2, 5, 32), dynamic_shapes=(sizes,))


@pytest.mark.parametrize("target", [None, "cpu"])
def test_a_block_lowered_once_runs_at_any_size(block, target, compiled):
    model, graph, weights = block
    run = Program(graph, target).bind(weights)
    compiles = count("compiles")
    for shape in [(2, 5, 32), (3, 17, 32), (1, 1, 32)]:
        x = randn(*shape)
        (result,), failed_check = run([Buffer.copy_of(x.numpy())])
        assert failed_check is None
        assert_same(torch.tensor(result.array), model(x))
    assert count("compiles") == compiles
    assert count("executions") == (3 if target else 0)
    with pytest.raises(IRError, match=r"input \d+ must be f32\[\w+, \w+, 32\]"):
        run([Buffer((2, 5, 31), DType.f32.numpy)])


def test_the_portable_form_has_only_standard_ops(block):
    text = pipeline.portable_stablehlo(block[1])
    assert "tensor<?x?x32xf32>" in text
    assert not any(
        f" {dialect}." in text for dialect in ("flow", "util", "tensor", "arith", "linalg")
    )

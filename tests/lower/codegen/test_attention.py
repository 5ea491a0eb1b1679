"""Attention's kernel, which stores no scores, agrees with the evaluator and with PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from pyxc.ir import prims
from pyxc.ir.builder import trace
from pyxc.ir.dtypes import DType
from pyxc.ir.types import TensorType
from pyxc.lower import machines, pipeline
from tests.helpers import INF, NAN, assert_matches_cpu, lowered_export, randn
from tests.ir.agreement import assert_agree, evaluated
from tests.ir.random_graphs import N
from tests.lower.codegen.interpreted import each_machine, interpreted, with_small_tasks


def with_gradients(causal):
    def program(grad, *operands):
        results = prims.attention.apply(*operands, scale=0.5, causal=causal)
        grads = prims.attention_gradient.apply(grad, *results, *operands, scale=0.5, causal=causal)
        return [*results, *grads]

    return program


def assert_interpreted(machine, queries, keys, causal, has_bias):
    """A symbolic count of queries is 19."""
    shapes = [(queries, 7), (queries, 3), (keys, 3), (keys, 7), *[(queries, keys)] * has_bias]
    types = [TensorType(DType.f32, shape) for shape in shapes]
    random, graph = np.random.default_rng(0), trace(with_gradients(causal), *types)
    inputs = [random.normal(size=each.resolved_shape({"n": 19})).astype("f") for each in types]
    if has_bias:
        inputs[-1][2], inputs[-1][5, :-1] = -np.inf, -np.inf
    machine = with_small_tasks(machine)._replace(keys_in_block=2 * machine.tile_rows)
    assert_agree(interpreted(graph, inputs, machine), evaluated(graph, inputs), [False] * 5)


@each_machine
def test_each_machine_handles_the_ends_of_panels_and_blocks(machine):
    assert_interpreted(machine, machine.tile_columns + 3, 29, causal=True, has_bias=False)


@pytest.mark.parametrize("causal", [False, True])
def test_symbolic_lengths_and_rows_that_see_no_key(causal):
    assert_interpreted(machines.DEFAULT, N, N, causal, has_bias=True)


def by_hand(q, k, v):
    is_seen = torch.ones(40, 40, dtype=torch.bool, device=q.device).tril()
    return (torch.tanh(q @ k.mT / 4) * 4).masked_fill(~is_seen, -INF).softmax(-1) @ v


def with_padding(q, k, v):
    mask = torch.zeros(2, 1, 1, 40, device=q.device)
    mask[1, ..., 25:] = torch.finfo(torch.float32).min
    return F.scaled_dot_product_attention(q, k, v, mask)


FORMS = {
    "by_hand": by_hand,
    "padding": with_padding,
    "grouped": lambda q, k, v: F.scaled_dot_product_attention(
        q, k[:, :2], v[:, :2], is_causal=True, enable_gqa=True
    ),
}


class Attention(torch.nn.Module):
    def __init__(self, form):
        super().__init__()
        self.form = form

    def forward(self, x):
        return self.form(*x.permute(2, 0, 3, 1, 4))


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_no_kernel_writes_the_scores_of_every_head(form):
    graph, _ = lowered_export(Attention(form), randn(2, 40, 3, 4, 8))
    backend = pipeline.Backend("cpu", machines.DEFAULT)
    nodes = pipeline.run_passes(graph, pipeline.passes_for(backend)).nodes
    assert max(each.size for node in nodes for each in node.results) < 2 * 4 * 40 * 40


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_results_and_gradients_match(form, compiled):
    def program(device):
        x = randn(2, 40, 3, 4, 8).to(device).requires_grad_()
        with torch.no_grad():
            alone = Attention(form)(x).cpu()
        y = Attention(form)(x)
        return alone, y, *torch.autograd.grad(y, x, randn(*y.shape, seed=1).to(device))

    assert_matches_cpu(program, compiled)


def test_a_written_out_softmax_keeps_its_nans(compiled):
    def program(device):
        q, mask = randn(20, 4), torch.zeros(20, 20)
        mask[3], mask[5, 7], mask[9, 2] = -INF, NAN, INF
        q, mask = q.to(device), mask.to(device)
        return ((q @ q.T + mask).softmax(-1) @ q).cpu()

    assert_matches_cpu(program, compiled)

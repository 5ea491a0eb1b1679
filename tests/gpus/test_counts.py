"""What stands in for speed without a GPU: launches, waits, loads, tensor cores and workspace."""

import re
from collections import Counter

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import pyxc
from pyxc.ir import ops, prims
from pyxc.ir.builder import trace
from pyxc.ir.dtypes import DType
from pyxc.ir.text import parse
from pyxc.ir.types import TensorType
from pyxc.lower import machines, pipeline
from pyxc.lower.codegen.loops.ir import Space
from pyxc.lower.codegen.templates import loops_for
from tests.gpus import kernel_cases as cases
from tests.helpers import run_python
from tests.ir.agreement import evaluated
from tests.ir.random_graphs import N
from tools import models

each_gpu = pytest.mark.parametrize(
    "machine", [machines.SM_80, machines.SM_60, machines.VULKAN], ids=lambda each: each.name
)


def module_of(graph, machine):
    return pipeline.module_to_run(
        pipeline.optimize(graph), pipeline.Backend(machine.target, machine)
    )


def launches(machine, *tensors):
    """In what is pending for these tensors."""
    source = module_of(parse(pyxc.dump(*tensors)), machine)
    return re.findall(r"stream\.cmd\.(?:fill|copy|dispatch @([a-z_]+)_)", source)


def on_device(dev, *shape, dtype=torch.float32):
    return torch.zeros(shape, dtype=dtype).to(dev)


@each_gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@torch.no_grad()
def test_a_gpt2_block_is_at_most_eight_launches(dev, machine, dtype):
    block = models.Block(768, 12).to(dtype).to(dev)
    y = block(on_device(dev, 1, 128, 768, dtype=dtype))
    kernels = ["reduce", "matmul", "attention", "matmul", "reduce", "matmul", "matmul"]
    # Attention's result is in `float32`.
    kernels[3:3] = ["map"] * (dtype is torch.bfloat16)
    assert launches(machine, y) == kernels


@each_gpu
def test_selections_take_a_few_launches(dev, machine):
    logits, ids = on_device(dev, 1, 50257), on_device(dev, 4096, dtype=torch.int64)
    assert len(launches(machine, *logits.topk(50))) <= 4
    assert len(launches(machine, logits.softmax(-1))) == 1
    assert len(launches(machine, *logits.sort())) <= 5
    gradient = torch.ops.aten.embedding_dense_backward(
        on_device(dev, 4096, 64), ids, 1000, -1, False
    )
    assert len(launches(machine, gradient)) <= 8


def per_thread(ops, totals, times=1):
    """Counts the elements loaded from global memory, and the multiplications."""
    for op in ops:
        if op.name == "for":
            per_thread(op.body.ops, totals, times * len(range(*op.operands[:3])))
        elif op.body:
            per_thread(op.body.ops, totals, times)
        elif op.name == "async_copy":
            totals["loads"] += times * op.attribute
        elif op.name == "load" and op.operands[0].space is Space.INPUT:
            totals["loads"] += times * op.results[0].lanes
        elif op.name in ("fma", "mma"):
            depth = 1 if op.name == "fma" else 2 * op.operands[0].lanes
            totals["multiplications"] += times * op.results[0].lanes * depth
    return totals


@each_gpu
@pytest.mark.parametrize("dtype", [DType.f32, DType.f16], ids=str)
def test_a_large_matmul_loads_little(machine, dtype):
    graph = trace(prims.matmul, *[TensorType(dtype, (1024, 1024))] * 2)
    lowered = pipeline.run_passes(
        graph, pipeline.passes_for(pipeline.Backend(machine.target, machine))
    )
    (function,) = (
        x for node in lowered.nodes if node.op is prims.kernel for x in loops_for(node, machine)
    )
    totals = per_thread(function.ops, Counter())
    assert totals["multiplications"] * function.threads * function.tasks == 1024**3
    assert totals["multiplications"] >= 32 * totals["loads"]


@pytest.mark.parametrize(
    ("case", "count"),
    [
        (lambda: cases.matmuls(33, 45, 51, DType.bf16), 4),
        (lambda: cases.convolution(3, DType.f16), 1),
        (lambda: cases.attention(128, 128, 64, True, DType.f16), 3),
        (lambda: cases.matmuls(33, 45, 51, tf32=True), 4),
        (lambda: cases.matmuls(33, 45, 51), 0),
    ],
    ids=["bf16", "convolution", "attention", "tf32", "f32"],
)
def test_what_runs_on_tensor_cores(case, count):
    kernels = module_of(case().graph, machines.SM_80).split("hal.executable.source")
    assert sum("nvgpu.mma.sync" in each for each in kernels) == count


@each_gpu
@pytest.mark.parametrize(("dtype", "dropout"), [(torch.float32, 0), (torch.bfloat16, 0.1)], ids=str)
def test_the_workspace_of_attention_is_linear_in_its_length(dev, machine, dtype, dropout):
    def workspace(length):
        x = on_device(dev, 1, 1, length, 64, dtype=dtype).requires_grad_()
        y = F.scaled_dot_product_attention(x, x, x, dropout_p=dropout)
        (gradient,) = torch.autograd.grad(y.sum(), x)
        source = module_of(parse(pyxc.dump(gradient)), machine)
        return int(re.search(r'pyxc.workspace = "(\d+)"', source)[1])

    assert 0 < workspace(2048) <= 4 * workspace(512)


@pytest.mark.parametrize("size", [1009, 50_021, N], ids=str)
def test_a_sum_over_all_pairs_stores_no_pairs(size):
    def body(x):
        return ops.sum_(
            ops.broadcast(x, [size] * 2, [0]) * ops.broadcast(x, [size] * 2, [1]), [0, 1]
        )

    graph = trace(body, TensorType(DType.f32, (size,)))
    lowered = pipeline.run_passes(graph, pipeline.passes_for("cuda"))
    assert size * size not in {each.size for node in lowered.nodes for each in node.results}
    if size is N:
        inputs = [np.arange(9, dtype=np.float32)]
        assert evaluated(lowered, inputs)[0] == [36**2]


@pytest.mark.slow
@pytest.mark.parametrize("check", ["takes_steady_steps", "lays_out_weights_once", "follows_tf32"])
def test_on_the_stand_in(check, standin, monkeypatch, tmp_path):
    (log := tmp_path / "log").touch()
    monkeypatch.setenv("CUDA_STANDIN_LOG", str(log))
    assert run_python("-m", "tests.gpus.on_the_standin", check).split() == [check]
    assert not standin.read_text()

"""Narrow weights are found by their arithmetic, stay narrow, and give what the evaluator does.

Every number here is a small multiple of a power of two, so each sum is exact in any order.
"""

import itertools

import numpy as np
import pytest

from pyxc.ir import ops, passes, prims
from pyxc.ir.builder import building
from pyxc.ir.dtypes import DType
from pyxc.ir.evaluator import evaluate
from pyxc.ir.graph import Graph, Value
from pyxc.ir.types import TensorType
from pyxc.lower import machines, pipeline
from pyxc.lower.legalize.packed_weights import HALVES, Packer
from pyxc.runtime import processors, targets
from tests.ir.agreement import assert_agree, compiled, evaluated
from tests.ir.random_graphs import N
from tests.lower.codegen.interpreted import each_machine, interpreted, with_small_tasks

F32, I8, U8, I32 = DType.f32, DType.i8, DType.u8, DType.i32


class Case:
    """Builds a graph, and random inputs as it asks for them. A symbolic size is 7."""

    def __init__(self, build):
        self.graph, self.inputs, self._random = Graph(), [], np.random.default_rng(0)
        with building(self.graph):
            self.graph.outputs = list(build(self))

    def input(self, dtype, shape, low=-8, high=8, times=1, is_weight=False):
        type_ = TensorType(dtype, shape)
        self.inputs.append(
            dtype.cast(self._random.integers(low, high, type_.resolved_shape({"n": 7})) * times)
        )
        self.graph.parameters |= {len(self.graph.inputs)} if is_weight else set()
        self.graph.inputs.append(Value(type_))
        return self.graph.inputs[-1]

    def weight(self, *arguments, **options):
        return self.input(*arguments, **options, is_weight=True)

    def dequantized(self, shape, bits=8, groups=1, zero=False, dtype=I8):
        (rows, length), half = shape, 1 << bits - 1
        codes = self.weight(dtype, shape, *((0, 2 * half) if dtype is U8 else (-half, half)))
        x = ops.convert(ops.reshape(codes, (rows, groups, length // groups)), I32)
        if zero:
            x -= ops.convert(self.weight(I8, (rows, groups, 1), -3, 3), I32)
        return ops.reshape(
            ops.convert(x, F32) * self.weight(F32, (rows, groups, 1), 1, 5, 0.25), shape
        )

    def activations(self, shape, dtype=I8):
        """Quantized, with a zero point and a scale for each row."""
        codes = self.input(dtype, shape, dtype.lowest, dtype.highest + 1)
        zero = ops.convert(self.input(I8, (shape[0], 1)), F32)
        return (ops.convert(codes, F32) - zero) * self.input(F32, (shape[0], 1), 1, 3, 0.5)

    def packed(self):
        """As an export would pack it, which knows the weights."""
        graph = passes.inline_calls(pipeline.optimize(self.graph))

        def known(value):
            nodes = list(dict.fromkeys(ancestors(value)))
            return evaluate(Graph(graph.inputs, nodes, [value]), self.inputs)[0]

        return passes.eliminate_dead_code(Packer((F32, *HALVES), known, graph.inputs).run(graph))


def ancestors(value):
    for operand in value.node.operands if value.node else ():
        yield from ancestors(operand)
    yield from filter(None, [value.node])


def linear(x, weights):
    return prims.matmul(x, ops.swap_axes(weights))


def kinds_in(graph):
    nodes = (node for node in graph.walk() if node.op is prims.packed_matmul)
    return [f"{each.operands[0].dtype} {each['format']}" for each in nodes]


def every_format(case, rows, columns=37):
    x, codes = case.input(F32, (rows, 48)), case.activations((rows, 48))
    for bits, groups in itertools.product((4, 8), (1, 3)):
        weights = case.dequantized((columns, 48), bits, groups)
        yield from (ops.maximum(linear(each, weights), -99) for each in (x, codes))


def floats(case, rows):
    x = case.input(F32, (rows, 129))
    for dtype in (F32, *HALVES):
        yield linear(x, ops.convert(case.weight(dtype, (130, 129), times=0.25), F32))
    pairs = case.input(DType.bf16, (rows, 129)), case.weight(DType.bf16, (130, 129), times=0.25)
    yield linear(*(ops.convert(each, F32) for each in pairs))


def extremes(case):
    """The instruction that multiplies bytes on AVX2 would saturate here."""
    x = case.input(U8, (3, 64), 254, 256)
    for low, high in (-128, -126), (126, 128):
        yield prims.matmul(
            ops.convert(x, I32), ops.convert(case.weight(I8, (64, 20), low, high), I32)
        )


@each_machine
def test_every_format_in_the_interpreter(machine):
    case = Case(lambda case: every_format(case, N if machine.vector_lanes > 4 else 2))
    packed = case.packed()
    assert kinds_in(packed) == ["f32 i4", "u8 i4"] * 2 + ["f32 i8", "u8 i8"] * 2
    expected = evaluated(case.graph, case.inputs)
    assert_agree(evaluated(packed, case.inputs), expected)
    assert_agree(interpreted(packed, case.inputs, with_small_tasks(machine)), expected)


def test_pairs_of_bfloat16_go_to_the_dot_product_only_where_there_is_one():
    case = Case(lambda case: list(floats(case, 1))[-1:])
    packed = case.packed()
    for machine, kind in (machines.AVX512_BF16, "bf16 bf16"), (machines.AVX512, "f32 bf16"):
        passes = pipeline.passes_for(pipeline.Backend("cpu", machine))
        assert kinds_in(pipeline.run_passes(packed, passes)) == [kind]
        assert_agree(interpreted(packed, case.inputs, machine), evaluated(case.graph, case.inputs))


@pytest.mark.slow
@each_machine
def test_every_format_on_this_processor(machine, monkeypatch):
    needs = {
        "vnni": ["avx512vnni"],
        "pmaddwd": [{4: "sse4.2", 8: "avx2", 16: "avx512bw"}[machine.vector_lanes]],
    }
    if processors.lacking(needs.get(machine.byte_dot, []) + ["avx512bf16"] * machine.has_bf16_dot):
        pytest.skip("this processor lacks its dot product")
    monkeypatch.setattr(targets, "_host_machine", lambda: machine.name)
    case = Case(
        lambda x: [*every_format(x, 1, 70), *every_format(x, N), *floats(x, 13), *extremes(x)]
    )
    packed = case.packed()
    assert len(kinds_in(packed)) == 22
    assert_agree(compiled(packed, case.inputs), evaluated(case.graph, case.inputs))


def convolution(case, zero):
    images = (ops.convert(case.input(U8, (1, 3, 6, N), 0, 256), F32) - zero) * 0.5
    filters = ops.convert(case.weight(I8, (5, 3, 3, 3)), F32) * case.weight(F32, (5, 1, 1, 1), 1, 4)
    steps = {"stride": (2, 1), "dilation": (1, 1), "low": (1, 1), "high": (1, 2)}
    return [prims.convolution(images, filters, groups=1, **steps)]


def half_convolution(case):
    filters = ops.convert(case.weight(DType.f16, (64, 64, 2, 2)), F32)
    steps = {"stride": (1, 1), "dilation": (1, 1), "low": (0, 0), "high": (0, 1)}
    return [prims.convolution(case.input(F32, (1, 64, 2, 1)), filters, groups=1, **steps)]


def tied(case, table):
    rows = case.input(DType.i64, (2, N), -2, table.shape[0] + 2)
    return prims.gather(table, rows), linear(case.input(F32, (1, table.shape[1])), table)


def wrapping(case):
    codes = case.weight(I8, (20, 8), -128, 128) - case.weight(I8, (20, 1), 100, 128)
    return [linear(case.input(F32, (2, 8)), ops.convert(codes, F32))]


def far_zero_point(case):
    """Its product with a row's sum would overflow 32 bits."""
    zero = ops.convert(case.input(I32, (2, 1), 1, 3, times=1 << 24), F32)
    x = ops.convert(case.input(U8, (2, 4), 0, 1), F32) - zero
    return [linear(x, ops.convert(case.weight(I8, (5, 4), 64, 65), F32))]


def wide_tables(case):
    codes, rows = case.weight(I8, (6, 4)), case.input(DType.i64, (3,), 0, 6)
    yield prims.gather(
        ops.convert(codes, DType.i64) - case.weight(DType.i64, (6, 1), 10**8, 10**9), rows
    )
    yield prims.gather(
        ops.convert(codes, DType.f64) * case.weight(DType.f64, (6, 1), times=0.1), rows
    )


FORMS = {
    "a zero point far from the codes": (far_zero_point, ["u8 i8"]),
    "tables wider than float32": (wide_tables, []),
    "zero points": (
        lambda x: [linear(x.input(F32, (N, 32)), x.dequantized((20, 32), 4, 2, True))],
        ["f32 i4"],
    ),
    "zero points on both sides": (
        lambda x: [linear(x.activations((3, 32), U8), x.dequantized((20, 32), 8, 4, True))],
        ["u8 i8"],
    ),
    "unsigned": (
        lambda x: [linear(x.input(F32, (2, 30)), x.dequantized((9, 30), dtype=U8))],
        ["f32 i8"],
    ),
    "an odd length": (
        lambda x: [linear(x.activations((2, 13)), x.dequantized((17, 13), 4))],
        ["u8 i8"],
    ),
    "groups that split a word": (
        lambda x: [linear(x.input(F32, (2, 12)), x.dequantized((9, 12), 8, 2))],
        [],
    ),
    "a scale for each input": (
        lambda x: [prims.matmul(x.input(F32, (2, 16)), x.dequantized((16, 32)))],
        [],
    ),
    "transposed inputs": (
        lambda x: [linear(ops.swap_axes(x.input(F32, (16, 5))), x.dequantized((9, 16)))],
        ["f32 i8"],
    ),
    "codes that wrap around": (wrapping, ["f32 i8"]),
    "a convolution": (lambda x: convolution(x, 120), ["u8 i8"]),
    "a convolution in half precision": (half_convolution, ["f32 f16"]),
    "a zero point that is no code": (lambda x: convolution(x, 300), ["f32 i8"]),
    "a tied table": (lambda x: tied(x, x.dequantized((21, 32), 4, 2, True)), ["f32 i4"]),
    "a tied table of floats": (lambda x: tied(x, x.weight(F32, (131, 127))), ["f32 f32"]),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_form_keeps_its_meaning(name):
    case = Case(FORMS[name][0])
    packed, expected = case.packed(), evaluated(case.graph, case.inputs)
    assert kinds_in(packed) == FORMS[name][1]
    portable = pipeline.run_passes(packed, pipeline.passes_for(None))
    assert not kinds_in(portable)
    on_device = interpreted(pipeline.optimize(case.graph), case.inputs, machines.DEFAULT)
    for outputs, _ in (evaluated(packed, case.inputs), evaluated(portable, case.inputs), on_device):
        # The sign of a zero may differ.
        assert [each.tolist() for each in outputs] == [each.tolist() for each in expected[0]]


def test_an_image_of_three_channels_gets_no_matrix_of_patches():
    packed = Case(lambda case: convolution(case, 120)).packed()
    (product,) = (node for node in packed.nodes if node.op is prims.packed_matmul)
    assert product.operands[0].shape[1] == 3 * 3 * 4
    lowered = pipeline.run_passes(pipeline.optimize(packed), pipeline.passes_for("cpu"))
    sizes = [each.size for node in lowered.nodes for each in node.results]
    assert product.operands[0].size not in sizes


@pytest.mark.parametrize("target", ["cpu", "cuda", "vulkan"])
def test_loading_widens_no_weight(target):
    def model(case):
        half, x = ops.convert(case.weight(DType.bf16, (256, 256)), F32), case.input(F32, (N, 256))
        table = case.dequantized((256, 256), groups=4)
        return [*tied(case, table), linear(x, table), linear(x, half)]

    graph = pipeline.optimize(Case(model).graph)
    call, *_ = pipeline.run_passes(graph, pipeline.passes_for(target)).nodes
    assert sum(each.size * each.dtype.bits // 8 for each in call.results) < 3.3 * 256 * 256


def test_a_gpu_unpacks_them(gpu):
    def model(case):
        x, codes = case.input(F32, (1, 48)), case.activations((N, 48))
        weights = case.dequantized((37, 48), 4, 3), case.dequantized((20, 48))
        return [linear(each, y) for each in (x, codes) for y in weights]

    case = Case(model)
    outputs, _ = compiled(case.packed(), case.inputs, gpu)
    expected, _ = evaluated(case.graph, case.inputs)
    assert [each.tolist() for each in outputs] == [each.tolist() for each in expected]

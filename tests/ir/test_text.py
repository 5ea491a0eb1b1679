"""Text round-trips exactly, and reads the same however the file was saved."""

import math
import struct
from pathlib import Path

import numpy as np
import pytest

from pyxc.errors import IRError
from pyxc.ir import prims
from pyxc.ir.builder import trace
from pyxc.ir.dims import symbol
from pyxc.ir.dtypes import DType
from pyxc.ir.evaluator import evaluate
from pyxc.ir.graph import ForeignOp, Graph, Node, OperandRef, Value
from pyxc.ir.passes import report_checks
from pyxc.ir.passes.subexpressions import exact_key
from pyxc.ir.text import ParseError, parse, reference, to_text
from pyxc.ir.types import TensorType
from pyxc.lower import pipeline
from tests.ir import random_graphs

VERSION_1 = (Path(__file__).parent / "version_1.pxir").read_text(encoding="utf-8")
DOCS = Path(__file__).parents[2] / "docs"


def structure(graph):
    """All that a graph means, got without the printer."""
    values = [*graph.inputs, *(result for node in graph.nodes for result in node.results)]
    number = {value: index for index, value in enumerate(values)}

    def describe(node):
        attributes = {
            name: structure(each) if isinstance(each, Graph) else exact_key(each)
            for name, each in node.attributes.items()
        }
        return node.op, [number[each] for each in node.operands], attributes, node.result_types

    outputs = [number[each] for each in graph.outputs]
    return graph.input_types, graph.parameters, [*map(describe, graph.nodes)], outputs


def assert_round_trips(graph):
    text = to_text(graph)
    parsed = parse(text)
    assert structure(parsed) == structure(graph)
    assert to_text(parsed) == text


def foreign(operands=(), /, **attributes):
    return Graph(list(operands), [Node(ForeignOp("my.op", True), operands, attributes, [])])


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_round_trip(seed):
    graph = random_graphs.random_case(seed, strands=4).graph
    assert_round_trips(graph)
    assert_round_trips(pipeline.optimize(graph))


@pytest.mark.parametrize("seed", range(20))
def test_inference_restores_the_types_of_random_graphs(seed):
    graph = random_graphs.random_case(seed, strands=4).graph
    lines = to_text(graph).splitlines()
    bare = [line if " = constant " in line else line.partition(" : ")[0] for line in lines]
    assert bare != lines
    assert structure(parse("\n".join(bare))) == structure(graph)


@pytest.mark.parametrize("dtype", DType)
def test_random_bit_patterns_round_trip(dtype):
    random = np.random.default_rng(0)
    data = random.integers(2 if dtype is DType.i1 else 256, size=250 * dtype.bits, dtype=np.uint8)
    assert_round_trips(trace(lambda: prims.constant(value=data.view(dtype.numpy).reshape(40, 50))))


@pytest.mark.parametrize("dtype", [dtype for dtype in DType if dtype.is_float])
def test_edge_floats_round_trip(dtype):
    unsigned = f"u{dtype.numpy.itemsize}"
    zero_and_infinity = dtype.cast(np.array([0.0, -0.0, math.inf, -math.inf, math.nan, -math.nan]))
    # Their neighbours are the subnormals, the largest numbers, and signalling NaNs.
    bits = [
        zero_and_infinity.view(unsigned) + np.array(step).astype(unsigned) for step in (-1, 0, 1)
    ]
    assert_round_trips(trace(lambda: prims.constant(value=np.stack(bits).view(dtype.numpy))))


def test_a_float_that_rounds_wrongly_through_f64_round_trips():
    around = np.arange(0x15AE43FC, 0x15AE4400, dtype=np.uint32).view(np.float32)  # 7.038531e-26
    assert_round_trips(trace(lambda: prims.constant(value=around)))


def test_every_kind_of_attribute_round_trips():
    (payload,) = struct.unpack("<d", struct.pack("<Q", 0xFFF0000000000123))
    n = symbol("n")
    graph = foreign(
        [Value(TensorType(DType.f32, (n,))), Value(TensorType(DType.i64, ()))],
        operands=((OperandRef(0), None), OperandRef(1, is_scalar=True)),
        numbers=(1, 1.0, True, -0.0, 1e22, 5e-324, -(2**63), 2**64 - 1, -math.inf, payload),
        complex=complex(-0.0, math.inf),
        strings=("", 'a "b" \\ // c\n', "日本語 \U0001f600"),
        dims=(-n, 3 - n, (n + 1) // 2 * n, -(n // 3), 7 // n, n // -2, (n // 2) // (n + 1)),
        loc=DType.bf16,
        dense=np.arange(6, dtype=np.int8).reshape(2, 3).T,
        empty=((), ((),)),
    )
    assert_round_trips(graph)


def test_what_has_no_text_form_is_refused():
    with pytest.raises(IRError, match="type set has no text form"):
        to_text(foreign(choices={1}))
    with pytest.raises(IRError, match="symbol 'none' needs another name"):
        to_text(foreign([Value(TensorType(DType.f32, (symbol("none"),)))]))


def test_a_version_1_file_keeps_its_meaning():
    weights, x = np.float32([[1, 2], [3, 4]]), np.float32([[1, 0], [0, 1], [1, 1]])
    *outputs, failed = evaluate(report_checks(pipeline.optimize(parse(VERSION_1))), [weights, x])
    assert [each.tolist() for each in outputs[:3]] == [[0, 0, 0, 4, 3, 6], 13, 104]
    assert outputs[3].view(np.uint32).tolist() == [0x80000000, 0x7FC00001]
    assert failed == -1


def test_text_with_no_version_is_version_1():
    assert structure(parse(VERSION_1.replace("version 1\n", ""))) == structure(parse(VERSION_1))


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("  ", "\t").replace(" = ", "\t=\t"),
        lambda text: text.replace("  ", "\xa0\u3000"),
        lambda text: text.replace("\n", ' // 注释 تعليق "\u2028 %x = \x0c\x85 }\n'),
        lambda text: text.replace("\n", " \n\n"),
        lambda text: text.rstrip(),
    ],
    ids=["CRLF", "CR", "BOM", "tabs", "wide spaces", "comments", "blank lines", "no last newline"],
)
def test_files_read_the_same_however_they_were_saved(resave):
    assert to_text(parse(resave(VERSION_1))) == to_text(parse(VERSION_1))


def test_errors_give_their_position():
    with pytest.raises(ParseError, match=r"^a\.pxir:2:8: exp\(i32\[\]\)") as caught:
        parse("graph(%x: i32[]) {\n  %y = exp %x\n  return %y\n}", "a.pxir")
    assert (caught.value.position.line, caught.value.position.column) == (2, 8)


@pytest.mark.slow
def test_a_deep_chain_needs_no_recursion():
    depth = 5000
    links = "".join(f"%{at + 1} = {('exp', 'tanh')[at % 2]} %{at}\n" for at in range(depth))
    graph = parse(f"graph(%0: f32[2]) {{\n{links}return %{depth}\n}}")
    rewritten = pipeline.run_passes(pipeline.optimize(graph), pipeline.passes_for("cpu"))
    assert len(list(parse(to_text(rewritten)).walk())) >= depth


def test_the_op_reference_is_current():
    page = (DOCS / "ir.md").read_text(encoding="utf-8")
    assert page == reference.with_reference(page), "run python -m pyxc.ir.text.reference docs/ir.md"


def test_the_manuals_graphs_parse():
    page = (DOCS / "ir.md").read_text(encoding="utf-8")
    examples = [block.partition("```")[0] for block in page.split("```mlir\n")[1:]]
    assert len(examples) >= 3
    assert all(parse(example).nodes for example in examples)

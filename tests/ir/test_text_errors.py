"""Bad text gives a `ParseError` and nothing else. tests/filecheck/text checks the wording."""

import random
import re
from pathlib import Path

import pytest

from pyxc.ir.text import ParseError, parse, to_text
from pyxc.ir.text.lexer import MAX_NESTING, split_lines
from pyxc.ir.text.terms import MAX_CONSTANT_ELEMENTS, MAX_RANK
from pyxc.lower import pipeline
from tests.ir import random_graphs

SYNTAX = Path(__file__).parents[1] / "filecheck" / "text" / "syntax.pxir"
STRAYS = [
    *'[](){},:=-+*%"\\\n\0.é²٣\ufeff\udcff',
    *["0", "1", "-1", "2", "1.5", "1e999", "0x", "0xFF", "9" * 30, str(2**63), "nan", "n", "[]"],
    *["none", "true", "f32", "i1", '"s"', "floordiv", "return", "loc", "scalar(", "dense(", "//"],
]


def mutated(text, rng):
    pieces = re.findall(r"%?[\w.]+|\s+|.", text)
    for _ in range(rng.choice([1, 1, 2, 3])):
        at = rng.choice([index for index, piece in enumerate(pieces) if piece != " "])
        # A piece of the same kind gets past the parser, and so tests the verifier.
        alike = [piece for piece in pieces if kind_of(piece) == kind_of(pieces[at])]
        stray = rng.choice(STRAYS)
        pieces[at] = rng.choice(["", stray, stray + pieces[at], *rng.choices(alike, k=3)])
    return "".join(pieces[: rng.randrange(len(pieces))] if rng.random() < 0.05 else pieces)


def kind_of(piece):
    return piece[:1] == "%", piece[:1].isdigit(), piece[:1].isalpha()


@pytest.mark.parametrize("seed", range(30))
def test_mutated_text_is_refused_or_is_a_sound_graph(seed):
    rng = random.Random(seed)
    written = re.sub(r"(?m)^//.*\n", "", rng.choice(SYNTAX.read_text().split("// -----")))
    printed = to_text(random_graphs.random_case(seed, steps=5).graph)
    untyped = re.sub(r"(?m)^(?!.*constant)(.*) : .*", r"\1", printed)
    for original in [written, printed, untyped] * 20:
        text = mutated(original, rng)
        try:
            graph, position = parse(text), None
        except ParseError as error:
            position = error.position
        if position:
            assert 1 <= position.column <= len(split_lines(text)[position.line - 1]) + 1
            continue
        assert to_text(parse(to_text(graph))) == to_text(graph)
        if original is not written:
            pipeline.optimize(graph)


def nested_ifs(depth):
    text = "return %p\n"
    for _ in range(depth):
        branches = f"then(%p: i1[]) {{\n{text}}}\notherwise(%p: i1[]) {{ return %p }}\n"
        text = f"%r = if %p, %p\n{branches}return %r\n"
    return f"graph(%p: i1[]) {{\n{text}}}\n"


def test_the_deepest_regions_that_parse_also_optimize_and_print():
    graph = parse(nested_ifs(MAX_NESTING - 2))
    assert parse(to_text(pipeline.optimize(graph))).output_types == graph.output_types


def with_op(op):
    return f"graph(%x: f32[a, b, c, d]) {{\n  {op}\n  return\n}}"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nested_ifs(MAX_NESTING), "nest at most 64 deep"),
        (lambda: with_op("my.op x=" + "[" * 100_000), "nest at most 64 deep"),
        (lambda: with_op("my.op x=" + "(" * 100_000), "nest at most 64 deep"),
        (lambda: with_op("my.op x=" + "-" * 100_000), "expected an integer or a symbol"),
        (lambda: with_op("my.op x=a" + " floordiv b" * 10_000), "32 levels of parentheses"),
        (lambda: with_op("my.op x=1" + "*(a + b + c + d)" * 10_000), "at most 1,000 characters"),
        (lambda: with_op("my.op x=2" + "*2" * 10_000), "does not fit in 64 bits"),
        (lambda: with_op("my.op x=" + "9" * 100_000), "does not fit in 64 bits"),
        (lambda: with_op('my.op x="' + "\\" * 100_001), "string"),
        (lambda: with_op(f"%y = my.op : f32[{'1,' * (MAX_RANK + 1)}]"), "at most 64 axes"),
        (lambda: with_op("%y = constant 0 : f32[9999999999, 9999999999]"), "elements, not 1"),
        (lambda: with_op("%y = constant [] : f32[0, 9999999999, 9999999999]"), "too large"),
        (
            lambda: with_op(f"%y = constant [{'0,' * (MAX_CONSTANT_ELEMENTS + 1)}] : i8[1]"),
            "at most 262,144 elements",
        ),
    ],
)
def test_text_past_a_limit_is_refused(make, message):
    with pytest.raises(ParseError, match=message) as caught:
        parse(make())
    assert len(str(caught.value)) < 200

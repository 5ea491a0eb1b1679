"""Reads the text form. A primitive needs no code here: every op has the same syntax."""

import difflib
from collections.abc import Iterable
from typing import Any

from pyxc.errors import IRError
from pyxc.ir import prims
from pyxc.ir.collector import collector_paused
from pyxc.ir.graph import ForeignOp, Graph, Node, Op, OperandRef, Value
from pyxc.ir.inference import infer_types, lacks_types
from pyxc.ir.locations import SourceLine, TextPosition, location_of
from pyxc.ir.primitive import PRIMITIVES
from pyxc.ir.signature import counted
from pyxc.ir.text.lexer import END, NEWLINE, ParseError, Tokens, is_value, is_word, shortened
from pyxc.ir.text.terms import TermReader
from pyxc.ir.types import UNKNOWN, TensorType
from pyxc.ir.verifier import verify

# Text with no `version` line is version 1, in this release and in every later one.
FORMAT_VERSION = 1


@collector_paused()
def parse(text: str, file: str = "<text>") -> Graph:
    """The verified graph, with any types that the text leaves out. Raises `ParseError`."""
    graph, heading = parse_unchecked(text, file)
    try:
        graph = infer_types(graph) if lacks_types(graph) else graph
        verify(graph)
    except IRError as error:
        position = location_of(error) or heading
        assert isinstance(position, TextPosition)
        raise ParseError(str(error), position) from None
    return graph


@collector_paused()
def parse_unchecked(text: str, file: str, first_line: int = 1) -> tuple[Graph, TextPosition]:
    """The graph just as it is written, and the position of its heading."""
    return _Parser(Tokens(text, file, first_line)).file()


class _Parser:
    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._terms = TermReader(tokens, self._operand_reference)
        # The names of each open graph, outermost first.
        self._scopes: list[dict[str, Value]] = []
        # The operands of the foreign op that is being read, which its attributes add to.
        self._referenced: list[Value] | None = None

    def file(self) -> tuple[Graph, TextPosition]:
        tokens = self._tokens
        if tokens.accept("version"):
            at, version = tokens.index, self._terms.integer()
            if version > FORMAT_VERSION:
                newer = f"this text is in format version {version}"
                raise tokens.error(
                    f"{newer}; this pyxc reads up to {FORMAT_VERSION}, so upgrade it", at
                )
            if version < 1:
                raise tokens.error("format versions start at 1", at)
            self._end_line()
        heading = tokens.position(tokens.index)
        tokens.expect("graph", "to begin the text")
        graph = self._graph()
        tokens.accept(NEWLINE)
        if tokens.current == "graph":
            raise tokens.error("a file holds one graph; see pyxc-opt's --split-input-file")
        if tokens.current != END:
            raise tokens.expected("the end of the input")
        return graph, heading

    def _graph(self) -> Graph:
        tokens = self._tokens
        self._scopes.append({})
        inputs = tokens.enclosed("()", self._input)
        parameters = frozenset(at for at, (_, is_parameter) in enumerate(inputs) if is_parameter)
        graph = Graph([value for value, _ in inputs], parameters=parameters)
        tokens.accept(NEWLINE)
        tokens.descend("{")
        tokens.accept(NEWLINE)
        while not tokens.accept("return"):
            graph.nodes.append(self._node())
        if tokens.current not in (NEWLINE, "}"):
            graph.outputs = tokens.separated(self._use)
        tokens.accept(NEWLINE)
        tokens.ascend("}")
        self._scopes.pop()
        return graph

    def _input(self) -> tuple[Value, bool]:
        is_parameter = self._tokens.accept("parameter")
        name = self._name()
        self._tokens.expect(":", "and the input's type")
        value = Value(self._terms.type())
        self._define(name, value)
        return value, is_parameter

    def _node(self) -> Node:
        tokens = self._tokens
        names = []
        if is_value(tokens.current):
            names = tokens.separated(self._name)
            tokens.expect("=", "after the results")
        elif not is_word(tokens.current):
            raise tokens.expected("an op or 'return'")
        start = tokens.index
        op = self._op()
        if op is prims.constant:
            operands: list[Value] = []
            attributes = {"value": self._terms.array()}
            types = list(prims.constant.infer([], attributes))
        else:
            operands, attributes = self._arguments(op)
            types = self._result_types(op, len(names))
        if len(types) != len(names):
            counts = f"{counted(len(names), 'result')} but {counted(len(types), 'type')}"
            raise tokens.error(f"{shortened(op.name)} has {counts}", start)
        position = tokens.position(start)
        if tokens.current == "loc":
            position = position._replace(source=self._source_line())
        self._end_line()
        self._regions(attributes)
        node = Node(op, operands, attributes, types, position)
        for name, result in zip(names, node.results, strict=True):
            self._define(name, result)
        return node

    def _op(self) -> Op | ForeignOp:
        tokens = self._tokens
        if tokens.current in PRIMITIVES:
            return PRIMITIVES[tokens.take()]
        has_effect = tokens.accept("effectful")
        if not is_word(tokens.current):
            raise tokens.expected("an op")
        if "." in tokens.current:
            return ForeignOp(tokens.take(), has_effect)
        if has_effect:
            raise tokens.error("only a foreign op, such as an ATen call, is marked effectful")
        hint = _suggestion(tokens.current, [*PRIMITIVES, "return"])
        raise tokens.error(f"unknown op '{shortened(tokens.current)}'{hint}")

    def _arguments(self, op: Op | ForeignOp) -> tuple[list[Value], dict[str, Any]]:
        tokens = self._tokens
        operands: list[Value] = []
        attributes: dict[str, Any] = {}
        self._referenced = operands if isinstance(op, ForeignOp) else None

        def argument() -> None:
            if is_value(tokens.current):
                if attributes:
                    raise tokens.error("operands go before attributes")
                operands.append(self._use())
            elif is_word(tokens.current) and tokens.following == "=":
                name = self._attribute_name(attributes)
                tokens.take()
                attributes[name] = self._terms.attribute()
            else:
                raise tokens.expected("an operand such as %x or an attribute such as axis=0")

        is_location = tokens.current == "loc" and tokens.following == "("
        if tokens.current not in (":", NEWLINE) and not is_location:
            tokens.separated(argument)
        return operands, attributes

    def _result_types(self, op: Op | ForeignOp, count: int) -> list[TensorType]:
        if self._tokens.accept(":"):
            return self._tokens.separated(self._terms.type)
        if count and isinstance(op, ForeignOp):
            raise self._tokens.expected("':' and result types, which only primitives may leave out")
        return [UNKNOWN] * count

    def _regions(self, attributes: dict[str, Any]) -> None:
        tokens = self._tokens
        while tokens.following == "(" and is_word(tokens.current) and tokens.current != "return":
            name = self._attribute_name(attributes)
            attributes[name] = self._graph()
            self._end_line()

    def _attribute_name(self, attributes: dict[str, Any]) -> str:
        if self._tokens.current in attributes:
            raise self._tokens.error(f"{shortened(self._tokens.current)} is given twice")
        return self._tokens.take()

    def _source_line(self) -> SourceLine:
        tokens = self._tokens
        tokens.take()
        tokens.descend("(")
        file = self._terms.string()
        tokens.expect(":", "and a line number")
        line = self._terms.integer()
        column = self._terms.integer() if tokens.accept(":") else 0
        tokens.ascend(")")
        return SourceLine(file, line, column)

    def _operand_reference(self) -> OperandRef:
        tokens = self._tokens
        if self._referenced is None:
            raise tokens.error("a primitive's attribute cannot be a value; operands go first")
        if is_scalar := tokens.accept("scalar"):
            tokens.descend("(")
        self._referenced.append(self._use())
        if is_scalar:
            tokens.ascend(")")
        return OperandRef(len(self._referenced) - 1, is_scalar)

    def _name(self) -> tuple[int, str]:
        if not is_value(self._tokens.current):
            raise self._tokens.expected("a value such as %x")
        return self._tokens.index, self._tokens.take()

    def _define(self, name: tuple[int, str], value: Value) -> None:
        index, text = name
        if self._scopes[-1].setdefault(text, value) is not value:
            raise self._tokens.error(f"{shortened(text)} is defined twice", index)

    def _use(self) -> Value:
        index, text = self._name()
        if (value := self._scopes[-1].get(text)) is not None:
            return value
        if any(text in scope for scope in self._scopes):
            reason = "is outside this region, which sees only its own inputs"
        else:
            reason = "is not defined before this use"
        raise self._tokens.error(f"{shortened(text)} {reason}", index)

    def _end_line(self) -> None:
        if not self._tokens.accept(NEWLINE):
            raise self._tokens.expected("the end of the line")


def _suggestion(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word[:40].lower(), known, n=1)
    return f"; did you mean '{close[0]}'?" if close else ""

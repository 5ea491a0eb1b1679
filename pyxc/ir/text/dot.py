"""Prints graphs in Graphviz's language."""

import itertools
from collections.abc import Iterator

from pyxc.ir.graph import Graph, Value
from pyxc.ir.text.printer import arguments_text

_MAX_LABEL_LINE_LENGTH = 60


def to_dot(graph: Graph) -> str:
    """A box per op and an edge per use. A region is a cluster, with a dashed edge to its op."""
    body = _statements(graph, (f"n{number}" for number in itertools.count()))
    lines = ['node [shape=box, fontname="monospace"]', *body]
    return "digraph {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _statements(graph: Graph, names: Iterator[str], exit_: str = "exit") -> Iterator[str]:
    makers: dict[Value, str] = {}

    def edges(values: list[Value], user: str) -> Iterator[str]:
        for position, value in enumerate(values):
            # Edges are laid out in any order, so those of `sub` or `matmul` need numbers.
            text = f"{position}: {value.type}" if len(values) > 1 else str(value.type)
            yield f"{makers[value]} -> {user} [label={_label(text)}]"

    for position, value in enumerate(graph.inputs):
        makers[value] = next(names)
        role = "parameter" if position in graph.parameters else "input"
        yield f"{makers[value]} [shape=ellipse, label={_label(f'{role} {position}')}]"
    for node in graph.nodes:
        name = next(names)
        details = [each for each in arguments_text(node, lambda _: "%") if each != "%"]
        yield f"{name} [label={_label(node.op.name, *details)}]"
        yield from edges(list(node.operands), name)
        makers.update(dict.fromkeys(node.results, name))
        for title, region in node.regions.items():
            region_exit = next(names)
            yield f"subgraph cluster_{region_exit} {{"
            yield f"  label={_label(title)}"
            yield from (f"  {line}" for line in _statements(region, names, region_exit))
            yield "}"
            yield f"{region_exit} -> {name} [style=dashed]"
    yield f'{exit_} [shape=ellipse, label="return"]'
    yield from edges(graph.outputs, exit_)


def _label(*lines: str) -> str:
    limit = _MAX_LABEL_LINE_LENGTH
    short = (line if len(line) <= limit else f"{line[:limit]}..." for line in lines)
    return '"' + r"\n".join(line.replace("\\", r"\\").replace('"', r"\"") for line in short) + '"'

"""IREE never sees a complex type: such a tensor crosses the call as pairs of floats."""

from pyxc.ir import passes
from pyxc.ir.builder import trace
from pyxc.ir.graph import Graph, Value
from pyxc.ir.library import complexes
from pyxc.ir.passes.editing import splice
from pyxc.ir.passes.splitting import has_complex
from pyxc.ir.types import TensorType


def pass_complex_as_pairs(graph: Graph) -> Graph:
    """Turns each complex input and output into floats, with a last axis for the two parts."""
    if not has_complex(graph):
        return graph

    def body(*inputs: Value) -> list[Value]:
        given = zip(inputs, graph.inputs, strict=True)
        operands = [complexes.from_pairs(x) if old.dtype.is_complex else x for x, old in given]
        results = splice(graph, operands)
        return [complexes.as_pairs(each) if each.dtype.is_complex else each for each in results]

    paired = trace(body, *map(_as_stored, graph.input_types))
    paired.parameters = graph.parameters
    return passes.eliminate_dead_code(passes.remove_empty_tensors(passes.split_complex(paired)))


def _as_stored(type_: TensorType) -> TensorType:
    return TensorType(type_.dtype.part, (*type_.shape, 2)) if type_.dtype.is_complex else type_

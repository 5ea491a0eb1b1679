"""Finds attention that is written out, as `softmax(f(q @ k.T)) @ v` for an elementwise `f`."""

from collections import defaultdict
from collections.abc import Callable

from pyxc.ir import ops, passes, prims
from pyxc.ir.builder import trace
from pyxc.ir.graph import Graph, Node, Op, Value
from pyxc.ir.primitive import Primitive
from pyxc.ir.rewrite import Replacement, rewrite, with_original
from pyxc.lower.legalize import bodies

# The most ops between the first matmul and the softmax.
_MAX_DEPTH = 12


class _NoMatch(Exception):
    pass


def match_softmax_chains(graph: Graph, is_worth_it: Callable[..., bool]) -> Graph:
    """Makes each a `chained_matmul`, if nothing else reads its scores or its weights."""
    users: defaultdict[Value, set[Node | None]] = defaultdict(
        set, {x: {None} for x in graph.outputs}
    )
    for node in graph.nodes:
        for operand in node.operands:
            users[operand].add(node)
    chains = {}
    for node in (each for each in graph.nodes if each.op is prims.matmul):
        try:
            chain = _Chain(node)
        except _NoMatch:
            continue
        if all(users[each.result] <= {*chain.inner, node} for each in chain.inner):
            chains[node] = chain
    renamed: dict[Value, Value] = {}

    @with_original
    def replace(node: Node, original: Node) -> Replacement:
        renamed.update(zip(original.operands, node.operands, strict=True))
        return chains[original].build(renamed, is_worth_it) if original in chains else None

    return passes.eliminate_dead_code(rewrite(graph, replace)) if chains else graph


class _Chain:
    """`inner` holds the nodes that the chain replaces, apart from the last matmul."""

    def __init__(self, last: Node) -> None:
        self._last, self.inner = last, set[Node]()
        weights, self._softmax = self._unshaped(last.operands[0]), "plain"
        self._require(not last.attributes.get("transpose_x"))
        guard = None
        if weights.made_by(prims.select):
            guard, zero, weights = self._take(weights, prims.select).operands
            self._require(ops.splat_of(zero) == 0)
        powers, totals = self._take(weights, prims.div).operands
        self._require(self._per_row(totals, prims.reduce_sum) is powers)
        self._scores, peaks = self._take(
            self._take(powers, prims.exp).operands[0], prims.sub
        ).operands
        self._require(self._per_row(peaks, prims.reduce_max) is self._scores)
        if guard is not None:
            self._match_guard(guard)
        self._first: Node | None = None
        # The elementwise ops and reshapes from the first matmul to the scores, in order.
        self._path: dict[Node, None] = {}
        self._require(self._leads_to_matmul(self._scores, _MAX_DEPTH))

    def _require(self, condition: object) -> None:
        if not condition:
            raise _NoMatch

    def _keeps_matrices(self, x: Value) -> Node | None:
        shaped = x.made_by(prims.reshape)
        return shaped if shaped and shaped.operands[0].shape[-2:] == x.shape[-2:] else None

    def _unshaped(self, x: Value) -> Value:
        while shaped := self._keeps_matrices(x):
            self.inner.add(shaped)
            (x,) = shaped.operands
        return x

    def _take(self, x: Value, op: Op) -> Node:
        if not (node := x.made_by(op)):
            raise _NoMatch
        self.inner.add(node)
        return node

    def _row_values(self, x: Value) -> Value:
        """What `x` repeats along each row."""
        spread = self._take(x, prims.broadcast)
        (small,), axes = spread.operands, list(spread["axes"])
        self._require(axes == sorted(axes) and x.rank - 1 not in axes)
        self._require(small.size * x.shape[-1] == x.size)
        return self._flat(small)

    def _flat(self, x: Value) -> Value:
        while x.made_by(prims.reshape):
            (x,) = self._take(x, prims.reshape).operands
        return x

    def _reduced(self, x: Value, reduction: Op) -> Value:
        node = self._take(x, reduction)
        self._require(node["axes"] == (node.operands[0].rank - 1,))
        return node.operands[0]

    def _per_row(self, x: Value, reduction: Op) -> Value:
        return self._reduced(self._row_values(x), reduction)

    def _match_guard(self, guard: Value) -> None:
        """`_safe_softmax` gives zeros for a row whose peak is minus infinity."""
        peaks, lowest = self._take(self._row_values(guard), prims.equal).operands
        self._require(ops.splat_of(lowest) == lowest.dtype.lowest)
        self._require(self._reduced(self._flat(peaks), prims.reduce_max) is self._scores)
        self._softmax = "safe"

    def _leads_to_matmul(self, x: Value, depth: int) -> bool:
        node = x.node
        if node is None or depth == 0 or node in self._path:
            return node in self._path
        if node.op is prims.matmul and self._first in (None, node):
            self._first = node
        else:
            operands = node.operands if node.op.is_elementwise or self._keeps_matrices(x) else ()
            # Every operand is followed, since each may lead to it.
            if not sum(self._leads_to_matmul(each, depth - 1) for each in operands):
                return False
            self._path[node] = None
        self.inner.add(node)
        return True

    def build(self, renamed: dict[Value, Value], is_worth_it: Callable[..., bool]) -> Value | None:
        first, last = self._first, self._last
        assert first is not None
        read = dict.fromkeys(each for node in self._path for each in node.operands)
        others = [each for each in read if each.node not in self.inner]
        sides = [each for each in others if ops.splat_of(each) is None]

        def score(dot: Value, *given: Value) -> Value:
            values = dict(zip([first.result, *sides], [dot, *given], strict=True))
            for each in others:
                if (number := ops.splat_of(each)) is not None:
                    values[each] = ops.scalar(number, each.dtype)
            for node in self._path:
                assert isinstance(node.op, Primitive)
                operands = [values[each] for each in node.operands]
                is_reshape = node.op is prims.reshape
                values[node.result] = (
                    operands[0] if is_reshape else node.op(*operands, **node.attributes)
                )
            return values[self._scores]

        def matrices(x: Value, is_turned: object = False) -> Value:
            x = ops.reshape(renamed[x], (*last.result.shape[:-2], *x.shape[-2:]))
            return ops.swap_axes(x) if is_turned else x

        query = matrices(first.operands[0], first.attributes.get("transpose_x"))
        key = matrices(first.operands[1], not first.attributes.get("transpose_y"))
        value = matrices(last.operands[1], last.attributes.get("transpose_y"))
        body = trace(score, *(each.type.with_shape(()) for each in (first.result, *sides)))
        if not (is_worth_it(query, key, value) and bodies.for_kernel(body)):
            return None
        return prims.chained_matmul.apply(
            query,
            key,
            *map(matrices, sides),
            value,
            dots=1,
            values=1,
            softmax=self._softmax,
            body=body,
        )[0]

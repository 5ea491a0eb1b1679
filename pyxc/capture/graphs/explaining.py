"""Says why a graph needs a program of its own, and warns when that keeps happening."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from pyxc.capture.core import callers
from pyxc.capture.core.nodes import Call
from pyxc.capture.core.structures import Structure
from pyxc.capture.core.trace import Trace
from pyxc.capture.graphs.size_patterns import SizePattern
from pyxc.capture.graphs.skeletons import Sizes, Skeleton
from pyxc.ir.graph import OperandRef
from pyxc.ir.types import TensorType
from pyxc.settings import config
from pyxc.support.stats import GraphRecord

Key = Sequence[Any]

# Warn once a source line has ended this many different graphs with the same op count.
_TOO_MANY_GRAPHS = 16
_MAX_COMPARED = 64


class _Churn:
    graphs: ClassVar[Counter[tuple[str, int]]] = Counter()
    has_warned = False


def forget_all() -> None:
    _Churn.graphs.clear()
    _Churn.has_warned = False


def sentence(record: GraphRecord, reason: str) -> str:
    return (
        f"pyxc compiles graph {record.number} ({record.ops} ops, ended at {record.line}): {reason}"
    )


def new_graph(record: GraphRecord, key: Key, known: Iterable[tuple[GraphRecord, Key]]) -> str:
    """How the graph differs from the nearest of the `known` ones, which come newest first."""
    is_churning = False
    if not _Churn.has_warned and not record.line.startswith("<stdin"):
        _Churn.graphs[record.line, record.ops] += 1
        is_churning = _Churn.graphs[record.line, record.ops] == _TOO_MANY_GRAPHS
    if not (config.explain or config.dump_dir or is_churning):
        return "it is new"
    recent = list(itertools.islice(known, _MAX_COMPARED))
    reason = "it is the first"
    if recent:
        nearest, old = max(recent, key=lambda each: _likeness(each[1], key))
        reason = f"against graph {nearest.number}, {difference(old, key)}"
    if is_churning:
        _Churn.has_warned = True
        callers.warn(
            f"pyxc keeps meeting new graphs at {record.line}: {reason}. Only a graph that recurs "
            "gains from a compile, so keep its ops fixed if you can. PYXC_EXPLAIN=1 says more."
        )
    return reason


def scalar_change(trace: Trace, position: int, old: object) -> str:
    name, new = scalar_name(trace, position), trace.scalars[position]
    return f"{name} was {old}, now {new}, and is an input from here on"


def scalar_name(trace: Trace, position: int) -> str:
    places = ((node.call, index) for node in trace.nodes for index in range(len(node.scalars)))
    call, index = next(itertools.islice(places, position, None))
    wanted = OperandRef(index, is_scalar=True)
    name = next((name for name, each in call.attributes.items() if each == wanted), "a scalar")
    return f"{name} of {call.op.name}"


def size_change(skeleton: Skeleton, old: Sizes, new: Sizes) -> str:
    count = len(skeleton.calls)
    for at, (before, after) in enumerate(zip(old[count:], new[count:], strict=True)):
        if before != after:
            return f"input {at} was {list(before)}, now {list(after)}"
    at = next(at for at in range(count) if old[at] != new[at])
    return f"at op {at}, {_call_change(*(skeleton.calls[at].sized(s[at]) for s in (old, new)))}"


def new_symbols(skeleton: Skeleton, pattern: SizePattern) -> str:
    count, places = len(skeleton.calls), []
    for name, (at, slot, _) in pattern.sources.items():
        if at >= count:
            places.append(f"{name} in axis {slot} of input {at - count}")
        else:
            places.append(f"{name} in op {at}, {skeleton.calls[at].call.op.name}")
    return f"; these sizes are now inputs: {', '.join(places)}"


def specialization_change(has_other_outputs: bool, binds_weights: bool) -> str:
    if has_other_outputs:
        return "more of its results are live than before"
    return "its weights now stay the same" if binds_weights else "its weights or settings changed"


def _calls(key: Key) -> list[Call]:
    return [each.call for each in key if isinstance(each, Structure)]


def _inputs(key: Key) -> list[TensorType]:
    return [each for each in key if isinstance(each, TensorType)]


def _likeness(old: Key, new: Key) -> tuple[int, int]:
    old_ops, new_ops = (Counter(call.op for call in _calls(key)) for key in (old, new))
    unshared = (old_ops - new_ops).total() + (new_ops - old_ops).total()
    return -unshared, sum(a == b for a, b in zip(old, new, strict=False))


def difference(old: Key, new: Key) -> str:
    pairs = list(enumerate(itertools.zip_longest(_calls(old), _calls(new))))
    for at, (was, now) in pairs:
        if was is None or now is None or was.op != now.op:
            first, second = (each.op.name if each else "the end" for each in (was, now))
            return f"op {at} was {first}, now {second}"
    for at, (before, after) in enumerate(zip(_inputs(old), _inputs(new), strict=False)):
        if before != after:
            return f"input {at} {_type_change(before, after)}"
    for at, (was, now) in pairs:
        if was is not now:
            return f"at op {at}, {_call_change(was, now)}"
    return "the same ops are connected differently"


def _type_change(was: TensorType, now: TensorType) -> str:
    if was.dtype is now.dtype:
        return f"was {list(was.shape)}, now {list(now.shape)}".replace("'", "")
    return f"was {was}, now {now}"


def _call_change(was: Call, now: Call) -> str:
    for name, value in now.attributes.items():
        if repr(before := was.attributes.get(name)) != repr(value):
            return f"{name} of {now.op.name} was {before}, now {value}"
    for before, after in zip(was.result_types, now.result_types, strict=False):
        if before != after:
            return f"the result of {now.op.name} {_type_change(before, after)}"
    return f"a scalar of {now.op.name} has another type"

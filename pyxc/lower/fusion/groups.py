"""Fusion groups: the values that one kernel materializes, and the rules for adding another."""

import math
from dataclasses import dataclass, field

from pyxc.ir import passes, prims
from pyxc.ir.builder import emit, trace
from pyxc.ir.dims import Dim, divides
from pyxc.ir.graph import Node, Value
from pyxc.ir.shape_env import estimate
from pyxc.lower.fusion import expressions
from pyxc.lower.fusion.access import Access, inner_stride
from pyxc.lower.fusion.support import REDUCTIONS
from pyxc.lower.machines import Machine

# Bufferization may pass a kernel more buffers, to order it after other kernels.
SPARE_BUFFERS = 4
_MAX_NODES = 800
# A reduction runs each row on one core, so a few long rows would leave the other cores idle.
_MAX_SERIAL_ROW_LENGTH = 1 << 14
_ENOUGH_ROWS = 16
# To reduce in a matmul's epilogue, one task keeps whole rows of the result on its stack and reads
# every panel of the right operand.
_MAX_REDUCED_MATMUL_COLUMNS = 2048
_MAX_REDUCED_PANEL_ELEMENTS = 1 << 16
_MAX_REDUCED_CHANNELS = 1024


@dataclass(eq=False)
class Group:
    """One loop nest over `size` elements. `columns` is None until a member needs a row length.

    `members` maps each materialized value to its expression, which may be a reduction or a hero.
    """

    machine: Machine
    size: Dim
    columns: Dim | None = None
    across_rows: bool = False
    may_reduce: bool = True
    members: dict[Value, Value] = field(default_factory=dict)
    _nodes: dict[Node, None] = field(default_factory=dict)
    _buffers: set[Value] = field(default_factory=set)
    # The access patterns of the views that span the whole iteration space.
    _accesses: set[Access] = field(default_factory=set)

    @staticmethod
    def around(machine: Machine, buffer: Value, member: Value) -> "Group":
        size, columns = _loops_for(member)
        group = Group(machine, size, columns)
        if matmul := member.made_by(prims.panel_matmul):
            k = matmul.operands[0].shape[-1]
            group.may_reduce = (
                machine.gpu is None
                and isinstance(columns, int)
                and columns <= _MAX_REDUCED_MATMUL_COLUMNS
                and columns * estimate(k) <= _MAX_REDUCED_PANEL_ELEMENTS
            )
        elif member.made_by(prims.packed_matmul):
            group.may_reduce = False
        elif member.made_by(prims.depthwise_convolution):
            group.may_reduce = estimate(columns or 0) <= _MAX_REDUCED_CHANNELS
        elif columns is not None:
            group.across_rows = reads_across_rows(machine, member, size // columns, columns)
        group.add(buffer, member)
        return group

    def add(self, buffer: Value, member: Value) -> None:
        self.members[buffer] = member
        self.columns = self.columns or _loops_for(member)[1]
        self._nodes.update(dict.fromkeys(expressions.nodes_of(member)))
        self._buffers.update([buffer, *(view.operands[0] for view in expressions.reads_of(member))])
        if not any(map(member.made_by, prims.HEROES)):
            self._accesses |= self._accesses_of(member)

    def accepts(self, member: Value) -> bool:
        size, wanted = _loops_for(member)
        columns, reads = self.columns or wanted, expressions.reads_of(member)
        buffers = self._buffers.union(view.operands[0] for view in reads)
        if (
            len(buffers) + SPARE_BUFFERS >= self.machine.max_buffers
            or len(self._nodes) >= _MAX_NODES
        ):
            return False
        if size != self.size:
            fits = wanted is None and columns is not None and size * columns == self.size
        elif wanted is None:
            fits = not self.across_rows
        else:
            fits = wanted == columns and self._can_reduce(member, wanted)
        if not fits or not all(self._is_available_in_loop(view) for view in reads):
            return False
        accesses = self._accesses | self._accesses_of(member)
        return columns is None or all(self._suits_rows(each, columns) for each in accesses)

    def _accesses_of(self, member: Value) -> set[Access]:
        views = expressions.views_of(member)
        return {Access.of(view) for view in views if view.result.size == self.size}

    def _can_reduce(self, member: Value, columns: Dim) -> bool:
        assert member.node is not None
        if member.node.op not in REDUCTIONS or self.across_rows or not self.may_reduce:
            return False
        if self.machine.gpu:
            return estimate(columns) >= self.machine.gather_lanes
        is_shared = estimate(self.size // columns) >= _ENOUGH_ROWS
        is_short = estimate(columns) <= _MAX_SERIAL_ROW_LENGTH
        return estimate(columns) >= self.machine.gather_lanes and (is_shared or is_short)

    def _is_available_in_loop(self, view: Node) -> bool:
        """Whether the view, if it reads a member, reads only what the loops have just computed."""
        source, size = view.operands[0], view.result.size
        if source not in self.members:
            return True
        same = Access.whole(source.size)
        if source.size != size:
            if size != self.size or self.columns is None:
                return False
            same = same.broadcast([source.size, self.columns], [0])
        return not view.operands[1:] and Access.of(view) == same

    def _suits_rows(self, access: Access, columns: Dim) -> bool:
        shape = [self.size // columns, columns]
        if not access.splits_into(shape):
            return False
        # One short run would narrow the vectors of every member.
        runs = access.split(shape)[1]
        return (
            self.across_rows or len(runs) < 2 or divides(self.machine.gather_lanes, runs[-1].size)
        )

    def emit(self, results: list[Value], real: dict[Value, Value]) -> list[Value]:
        """Adds the kernel to the graph being built. `real` maps buffers to that graph's values."""
        sources = dict.fromkeys(
            view.operands[0]
            for member in self.members.values()
            for view in expressions.reads_of(member)
            if view.operands[0] not in self.members
        )
        operands = [real[each] for each in sources]

        def body(*inputs: Value) -> list[Value]:
            copies = dict(zip(sources, inputs, strict=True))
            for buffer, member in self.members.items():
                for node in expressions.nodes_of(member):
                    self._copy(node, copies)
                copies[buffer] = copies[member]
            return [copies[each] for each in results]

        traced = trace(body, *(each.type for each in operands))
        traced = passes.eliminate_dead_code(passes.eliminate_common_subexpressions(traced))
        columns = self.columns or _common_run(self._accesses, self.size)
        shape = {"rows": self.size // columns, "columns": columns}
        flags = {"across_rows": True} if self.across_rows else {}
        return list(prims.kernel.apply(*operands, **shape, **flags, body=traced))

    def _copy(self, node: Node, copies: dict[Value, Value]) -> None:
        if node.result in copies:
            return
        if node.op is prims.view:
            source = node.operands[0]
            if source in self.members and source.size == node.result.size:
                copies[node.result] = copies[source]
                return
            if counter := source.made_by(prims.iota):
                self._copy(counter, copies)
        operands = [copies[each] for each in node.operands]
        copy = Node(node.op, operands, node.attributes, node.result_types, node.location)
        (copies[node.result],) = emit(copy)


def _loops_for(member: Value) -> tuple[Dim, Dim | None]:
    """The size of a member's iteration space, and its row length if it needs a particular one."""
    node = member.node
    assert node is not None
    if node.op in REDUCTIONS:
        return node.operands[0].size, node.operands[0].shape[1]
    if node.op is prims.depthwise_convolution:
        return member.size, node.operands[0].shape[-1]
    return member.size, node["columns"] if node.op in prims.HEROES else None


def reads_across_rows(machine: Machine, reduction: Value, rows: Dim, columns: Dim) -> bool:
    access = expressions.largest_read(reduction) or Access.whole(rows * columns)
    down, along = access.split([rows, columns])
    is_short = not along or estimate(along[-1].size) < machine.gather_lanes
    return rows != 1 and (inner_stride(down) == 1 or is_short)


def _common_run(accesses: set[Access], size: Dim) -> Dim:
    """The longest row along which every view has one stride."""
    lengths = {access.runs[-1].size for access in accesses if access.runs} or {size}
    for length in lengths:
        if all(divides(length, other) for other in lengths):
            return length
    scales = ([n] if isinstance(n, int) else [scale for _, scale in n.terms] for n in lengths)
    return math.gcd(*(scale for each in scales for scale in each))

"""The variations of a machine description among which `pyxc tune` chooses for each kernel.

They change only what the templates read, so a graph is fused the same whichever wins.
"""

import functools
import hashlib
import re
from collections.abc import Mapping
from typing import Any

from pyxc.ir import prims
from pyxc.ir.graph import Node
from pyxc.ir.text import to_text
from pyxc.lower.machines import Machine

TUNABLE = (prims.kernel, prims.strided)
# Each divides `keys_in_block`.
_TILE_ROWS = (4, 6, 8, 12)
_TASK_SIZES = ("multiplications_in_task", "panel_bytes_in_task", "elements_in_task")
_LOCATION = re.compile(r" loc\(.*")
_TABLES = ("matmul_tiles", "mma_tiles", "attention_tiles", "mma_attention_tiles")


@functools.cache
def candidates(machine: Machine) -> Mapping[str, Machine]:
    found: dict[str, Machine] = {}

    def add(field: str, value: Any, label: object) -> None:
        change = {field: value}
        if machine.gpu and field in machine.gpu._fields:
            change = {"gpu": machine.gpu._replace(**change)}
        found[f"{field}={label}"] = machine._replace(**change)

    if machine.gpu:
        for table in _TABLES:
            for tile in getattr(machine.gpu, table):
                add(table, (tile,), f"{tile.rows}x{tile.columns}")
        for threads in (machine.gpu.busy_threads // 8, machine.gpu.busy_threads * 8):
            add("busy_threads", threads, threads)
        return found
    for rows in _TILE_ROWS:
        add("tile_rows", rows, rows)
    for field in _TASK_SIZES:
        for size in (getattr(machine, field) // 4, getattr(machine, field) * 4):
            add(field, size, size)
    return found


def digest_of(kernel: Node) -> str:
    others = sorted((name, x) for name, x in kernel.attributes.items() if name != "body")
    body = _LOCATION.sub("", to_text(kernel["body"]))
    return hashlib.sha256(f"{others}{body}".encode()).hexdigest()


def machine_for(node: Node, machine: Machine) -> Machine:
    """The winner for this node. One that a later version lacks is ignored."""
    if not machine.tuned or node.op not in TUNABLE:
        return machine
    return candidates(machine).get(dict(machine.tuned).get(digest_of(node), ""), machine)

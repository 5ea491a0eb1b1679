"""Checks a call against an entry point's signature. IREE gives garbage if sizes disagree."""

import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pyxc.errors import ArgumentError
from pyxc.runtime.buffers import Array
from pyxc.runtime.modules import arrays, sizes, trees
from pyxc.runtime.modules.manifest import Bounds, Entry, Slot, Type


def slots(of: Sequence[Slot], kind: str) -> list[Slot]:
    return [slot for slot in of if slot["kind"] == kind]


def leaves_of(entry: Entry, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """What the caller gave for each tensor, by the tensor's name."""
    declared = {each["name"]: each["tree"] for each in entry["arguments"]}
    positional = [each["name"] for each in entry["arguments"] if each["positional"]]
    if len(args) > len(positional):
        raise ArgumentError(
            f"got {len(args)} positional arguments, but takes {len(positional)}: {positional}"
        )
    given = dict(zip(positional, args, strict=False))
    for name, value in kwargs.items():
        if name in given:
            raise ArgumentError(f"{name} is given twice")
        if name not in declared:
            raise ArgumentError(f"there is no argument {name}; the arguments are {list(declared)}")
        given[name] = value
    leaves: dict[str, Any] = {}
    for name, tree in declared.items():
        if name in given:
            trees.take_apart(tree, given[name], name, leaves)
        elif trees.tensors_in(tree):
            raise ArgumentError(f"the argument {name} is missing")
    return leaves


def checked(entry: Entry, leaves: Mapping[str, Any]) -> tuple[dict[str, Array], dict[str, int]]:
    """The arguments as arrays, and the value of each named size."""
    wanted, given = slots(entry["inputs"], "argument"), {}
    for slot in wanted:
        name = slot["name"]
        array = given[name] = arrays.as_array(leaves[name], slot["dtype"], name)
        if array.dtype != arrays.dtype_named(slot["dtype"]) or array.ndim != len(slot["shape"]):
            raise _misfit(slot, array)
    found = sizes.solve((slot["shape"], given[slot["name"]].shape) for slot in wanted)
    for slot in wanted:
        if sizes.resolve(slot["shape"], found) != given[slot["name"]].shape:
            raise _misfit(slot, given[slot["name"]], _sources(wanted, slot["shape"], found))
    for name, bounds in entry["sizes"].items():
        if not bounds["min"] <= found[name] <= (bounds["max"] or found[name]):
            source = _sources(wanted, [name], found)
            raise ArgumentError(f"{name} must be {bounds_text(bounds)}, but {source}")
    for condition in entry["conditions"]:
        if not sizes.holds(condition, found):
            source = _sources(wanted, [condition], found)
            raise ArgumentError(f"the export assumed {sizes.text_of(condition)}, but {source}")
    for slot in slots(entry["outputs"], "argument"):
        _require_writable(slot["name"], given)
    return given, found


def checked_state(declared: Mapping[str, Type], given: Any) -> dict[str, Array]:
    if not isinstance(given, Mapping):
        raise ArgumentError(f"the state must be a dict of arrays, not {type(given).__name__}")
    state = {}
    for name, value in given.items():
        if name not in declared:
            raise ArgumentError(f"there is no state {name!r}; the state is {list(declared)}")
        slot = Slot(kind="state", name=name, **declared[name])
        array = state[name] = arrays.as_array(value, slot["dtype"], name)
        if array.dtype != arrays.dtype_named(slot["dtype"]) or list(array.shape) != slot["shape"]:
            raise _misfit(slot, array)
    return state


def seed_from(given: Any) -> int:
    """The seed as a signed 64-bit number. If none is given, each call gets a new random one."""
    try:
        seed = int.from_bytes(os.urandom(8)) if given is None else operator.index(given)
    except TypeError:
        raise ArgumentError(f"seed must be an integer, not {type(given).__name__}") from None
    return (seed + 2**63) % 2**64 - 2**63


def description_of(entry: Entry) -> list[str]:
    """What it takes, gives and needs, a line for each."""
    lines = [
        f"{verb} {'state ' * (slot['kind'] == 'state')}{slot['name']}: {type_text(slot)}"
        for verb, side in (("takes", entry["inputs"]), ("gives", entry["outputs"]))
        for slot in side
        if slot["kind"] not in ("size", "check")
    ]
    lines += [f"{name} is {bounds_text(each)}" for name, each in entry["sizes"].items()]
    return lines + [f"needs {sizes.text_of(each)}" for each in entry["conditions"]]


def type_text(type_: Type) -> str:
    return f"{type_['dtype']}[{', '.join(map(sizes.text_of, type_['shape']))}]"


def bounds_text(bounds: Bounds) -> str:
    return f"{bounds['min']} to {bounds['max']}" if bounds["max"] else f"at least {bounds['min']}"


def _misfit(slot: Slot, array: Array, sources: str = "") -> ArgumentError:
    actual = f"{array.dtype}{list(array.shape)}"
    where = f", where {sources}" if sources else ""
    return ArgumentError(f"{slot['name']} must be {type_text(slot)}{where}, but is {actual}")


def _sources(wanted: list[Slot], used: list[sizes.Expression], found: Mapping[str, int]) -> str:
    """Says which argument gave each of the named sizes its value."""
    axes = [(dim, axis, slot) for slot in wanted for axis, dim in enumerate(slot["shape"])]
    axes.sort(key=lambda each: not isinstance(each[0], str))

    def source(name: str) -> str:
        _, axis, slot = next(each for each in axes if name in sizes.names_in(each[0]))
        return f"axis {axis} of {slot['name']} makes {name} {found[name]}"

    return " and ".join(map(source, sorted(sizes.names_in(["", *used]))))


def _require_writable(name: str, given: Mapping[str, Array]) -> None:
    if not given[name].flags.writeable:
        raise ArgumentError(f"the model writes to {name}, which is read-only")
    for other, array in given.items():
        if other != name and np.shares_memory(array, given[name]):
            raise ArgumentError(f"the model writes to {name}, which shares memory with {other}")

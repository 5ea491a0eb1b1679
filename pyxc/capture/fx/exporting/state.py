"""Which of a model's changes to its Python state a module can repeat, and why it refuses others."""

import numbers
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves

from pyxc.capture.fx.exporting.snapshots import ABSENT, Pair, Snapshot
from pyxc.errors import ExportError

_FIXED = "a module's state is tensors that keep their shape and dtype"
_PREALLOCATE = (
    "allocate a tensor of the full size before the export, and write into it; for the cache of a "
    "Hugging Face model, use a StaticCache and call its early_initialization"
)
_SET_UP = "If it is set up only once, call the model before the export"
_MAX_NAMED = 8
_NUMBERS = (numbers.Number, torch.SymInt, torch.SymFloat)


class Changes(NamedTuple):
    # By a tensor's id: the first place that held it, and its new value.
    assigned: dict[int, Pair]
    # Libraries' own bookkeeping, such as a note that hooks are installed.
    ignored: list[str]
    refusals: list[str]

    def require_none_refused(self) -> None:
        lines = self.refusals[:_MAX_NAMED]
        if more := len(self.refusals) - len(lines):
            lines.append(f"and {more} more")
        if lines:
            raise ExportError("\n".join(lines))


def changes_in(pairs: Iterable[Pair], written: Collection[int]) -> Changes:
    """`written` has the ids of the tensors that were written in place."""
    changes, places = Changes({}, [], []), dict[int, Pair]()
    for pair in pairs:
        path, old, new, is_internal = pair
        if not torch.is_tensor(old):
            if is_internal and not _holds_data(old) and not _holds_data(new):
                changes.ignored.append(path)
            else:
                changes.refusals.append(_about_python(pair))
        elif (first := places.setdefault(id(old), pair)).new is not new:
            changes.refusals.append(
                f"{first.path} and {path} start as one tensor, and the model makes them differ; "
                "give each a tensor of its own, with `clone`"
            )
        elif first is pair and new is not old:
            if _described(old) == _described(new):
                changes.assigned[id(old)] = pair
            else:
                changes.refusals.append(_about_tensor(pair))
    changes.refusals[:] = dict.fromkeys([*changes.refusals, *_about_aliases(places, written)])
    return changes


def _about_aliases(places: dict[int, Pair], written: Collection[int]) -> Iterator[str]:
    """Refuses new aliases of written state, which an exported module stores separately."""
    held = [pair for pair in places.values() if is_dense(pair.new)]
    for pair in [each for each in held if id(each.old) in written]:
        for other in held:
            is_new = other is not pair and not (pair.new is pair.old and other.new is other.old)
            if is_new and other.new.untyped_storage() is pair.new.untyped_storage():
                yield (
                    f"the model writes to {pair.path}, and makes it share memory with "
                    f"{other.path}; assign a `clone`"
                )


def is_dense(value: Any) -> bool:
    is_tensor = torch.is_tensor(value) and not torch.nn.parameter.is_lazy(value)
    return is_tensor and value.layout is torch.strided and not value.is_nested


def _about_tensor(pair: Pair) -> str:
    keeps_shape = torch.is_tensor(pair.new) and str(pair.old.shape) == str(pair.new.shape)
    remedy = "start it in the dtype that it gets" if keeps_shape else _PREALLOCATE
    return f"{_change(pair)}, but {_FIXED}; {remedy}"


def _about_python(pair: Pair) -> str:
    path, old, new, _ = pair
    if isinstance(old, list) and isinstance(new, list):
        change = f"the model changes the length of {path} from {len(old)} to {len(new)}"
        return f"{change}, but {_FIXED}; {_PREALLOCATE}"
    if _holds_tensors(new):
        return f"{_change(pair)}, but {_FIXED}; {_PREALLOCATE}. {_SET_UP}"
    if path.rpartition(".")[2] == "training":
        return f"the model changes {path}; after `train()` or `eval()`, put the mode back"
    kind = "number" if isinstance(new, _NUMBERS) and not isinstance(new, bool) else "value"
    return (
        f"the model changes {path}, a Python {kind}, which a module would keep as it was at the "
        f"export; hold it in a tensor. {_SET_UP}"
    )


def _change(pair: Pair) -> str:
    return f"the model changes {pair.path} from {_described(pair.old)} to {_described(pair.new)}"


def _described(value: Any) -> str:
    if torch.is_tensor(value):
        return f"{value.dtype}{list(value.shape)}"
    return "unset" if value is ABSENT else "None" if value is None else f"a {type(value).__name__}"


def _holds_tensors(value: Any) -> bool:
    # A hook may refer to the whole model.
    leaves = (each for each in tree_leaves(value) if not callable(each))
    return bool(Snapshot(("", each) for each in leaves).tensors)


def _holds_data(value: Any) -> bool:
    counts = (isinstance(x, _NUMBERS) and not isinstance(x, bool) for x in tree_leaves(value))
    return any(counts) or _holds_tensors(value)

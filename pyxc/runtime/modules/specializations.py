"""An entry point may have a second function, compiled for one fixed value of its size.

A language model reads a prompt and then decodes one token at a time, which needs other kernels.
"""

from collections.abc import Mapping

from pyxc.runtime.modules import sizes
from pyxc.runtime.modules.manifest import Entry


def specialization_for(entry: Entry) -> dict[str, int]:
    """An entry point that has state and one size is likely to be called with one step at a time."""
    ones = dict.fromkeys(entry["sizes"], 1)
    has_state = any(slot["kind"] == "state" for slot in entry["outputs"])
    is_allowed = all(each["min"] <= 1 for each in entry["sizes"].values()) and all(
        sizes.holds(condition, ones) for condition in entry["conditions"]
    )
    return ones if has_state and len(ones) == 1 and is_allowed else {}


def functions_of(name: str, entry: Entry) -> dict[str, dict[str, int]]:
    """The sizes that each of its functions fixes. No entry point's name starts with `_`."""
    return {name: {}} | ({f"_{name}": entry["specialization"]} if "specialization" in entry else {})


def function_for(name: str, entry: Entry, found: Mapping[str, int]) -> str:
    return f"_{name}" if entry.get("specialization") == found else name

"""Identifiers for a model's names, which may hold anything that a Python key can."""

import re
from collections.abc import Iterable


class Namespace:
    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = set(reserved)

    def add(self, name: str, *suffixes: str) -> str:
        """`batch['ids']` becomes `batch_ids`. A name that is taken gets an underscore at its end.

        The name with each of the `suffixes` is claimed too.
        """
        name = "_".join(re.findall(r"[A-Za-z0-9]+", name))
        name = name if name[:1].isalpha() else f"x{name}"
        while not self._taken.isdisjoint(claimed := [name + each for each in ("", *suffixes)]):
            name += "_"
        self._taken.update(claimed)
        return name

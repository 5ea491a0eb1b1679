"""Lowerings from ATen ops to primitives, a file per op family."""

import importlib
import pkgutil

from pyxc.lower.aten.registry import lower_aten, lowering_for

__all__ = ["lower_aten", "lowering_for"]

# Importing a family registers its lowerings.
for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)

"""Spares checks and tests the builds of an export that they would never run."""

from contextlib import AbstractContextManager
from unittest import mock

from pyxc.runtime import targets


def only_one_build() -> AbstractContextManager[object]:
    """An export for the CPU builds only the fastest variant that serves any model here."""
    target = targets.EXPORTED[name := targets.full_name("cpu")]
    usable = (x for x in target.exports[name] if not (x.dtype or target.lacking(x.features)))
    return mock.patch.dict(target.exports, {name: (next(usable),)})

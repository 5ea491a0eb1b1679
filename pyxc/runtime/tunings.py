"""The winners that `pyxc tune` keeps in the disk cache, for each model of processor or card."""

import json
from collections.abc import Mapping

from pyxc.runtime import cache, processors
from pyxc.runtime.gpus import cards
from pyxc.runtime.targets import Target


def load(target: Target) -> dict[str, str]:
    """Each tuned kernel's digest, and the name of its candidate."""
    return dict(json.loads(cache.load(_key(target), "tuning") or "{}"))


def save(target: Target, winners: Mapping[str, str]) -> None:
    cache.store(_key(target), json.dumps(winners, sort_keys=True).encode(), "tuning")


def _key(target: Target) -> str:
    device = cards.chosen(target.api).card.name if target.api else processors.identity()
    return cache.key_of(target.name, device)

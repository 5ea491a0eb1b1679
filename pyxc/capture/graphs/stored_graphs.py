"""Programs on disk by their traces' structure, so that another process need not lower them."""

import functools
import hashlib
import pickle
from pathlib import Path
from typing import NamedTuple

import torch

import pyxc
from pyxc.capture.graphs.drafts import Signature
from pyxc.capture.graphs.races import Standing
from pyxc.capture.graphs.skeletons import Skeleton
from pyxc.compiler.program import Binary
from pyxc.lower import extensions
from pyxc.runtime import cache, iree_compile, tunings
from pyxc.runtime.targets import TARGETS
from pyxc.settings import config

_MAX_PROGRAMS = 16


class Stored(NamedTuple):
    # The leaves that were offered for binding.
    weights: tuple[int, ...]
    signature: Signature
    binary: Binary
    standing: Standing


class Key(NamedTuple):
    digest: str
    calls_custom_ops: bool


def key_of(skeleton: Skeleton) -> Key:
    tuned = tunings.load(TARGETS[config.target])
    calls = [each.call for each in skeleton.calls] if extensions.lowered_ops else []
    parts = map(str, (torch.get_default_dtype(), config.codegen, tuned, list(extensions.passes)))
    return Key(
        cache.key_of(skeleton.digest, *parts, _toolchain(config.target)),
        any(call.op.name in extensions.lowered_ops for call in calls)
        or any(map(extensions.calls_custom_ops, {call.body for call in calls if call.body})),
    )


def load(key: Key) -> list[Stored] | None:
    """An empty list means that an earlier process wanted a program, and stored none."""
    entry = cache.load(key.digest, "graph")
    return pickle.loads(entry) if entry else None


def note_wanted(key: Key) -> None:
    if load(key) is None:
        cache.store(key.digest, pickle.dumps([]), "graph", warns=False)


def save(key: Key, new: Stored) -> None:
    """If two processes save at once, one program may be lost, and is compiled again later.

    No key can cover all that a user's function reads. So a graph that met one is lowered again in
    each process, and its program is found by the module that comes out.
    """
    if key.calls_custom_ops or extensions.passes:
        return
    others = [each for each in load(key) or () if _identity(each) != _identity(new)]
    cache.store(key.digest, pickle.dumps([*others, new][-_MAX_PROGRAMS:]), "graph", warns=False)


def _identity(stored: Stored) -> object:
    signature = stored.signature
    return stored.weights, signature.outputs, signature.pattern.sizes, stored.binary.code


@functools.cache
def _toolchain(target: str) -> str:
    """Nothing is lowered to find an entry, so its key must cover all the code that lowers."""
    source = hashlib.sha256()
    for file in sorted(Path(pyxc.__file__).parent.rglob("*.py")):
        source.update(file.read_bytes())
    flags = repr(TARGETS[target].local_variant())
    return cache.key_of(source.hexdigest(), torch.__version__, flags, iree_compile.identity())

"""From a seed to a program."""

import random
import warnings
from contextlib import suppress

from tools.fuzz.drafts import DTYPES, FLOATS, Draft, Rejected
from tools.fuzz.ops import WEIGHTS
from tools.fuzz.programs import Program, defined, run_eagerly, variables


def draw(seed: int) -> Program:
    rng = random.Random(seed)
    with warnings.catch_warnings(action="ignore"):
        while True:
            program = _attempt(rng)
            # A backward pass raises if a write has spoiled a tensor that it saved.
            with suppress(RuntimeError):
                run_eagerly(program)
                return program


def _attempt(rng: random.Random) -> Program:
    draft = Draft(rng)
    draft.data(draft.shape(), rng.choice(FLOATS if draft.has_gradients else DTYPES))
    length = rng.randint(4, 12)
    while len(draft.body) < length:
        (op,) = rng.choices(list(WEIGHTS), list(WEIGHTS.values()))
        pool, lines = list(draft.pool), len(draft.body)
        try:
            op(draft)
        except Rejected:
            draft.pool = pool
            del draft.body[lines:]
    return _finished(draft)


def _finished(draft: Draft) -> Program:
    """Most values that are read are no outputs, so that they can fuse."""
    last_use = {name: line for line in draft.body for name in variables(line)}
    used = set(last_use)
    outputs = [
        name
        for line in draft.body
        if (name := defined(line))
        and (
            defined(last_use[name]) in (name, None)
            or _was_written(draft, name)
            or draft.chance(0.1)
        )
    ]
    return Program(
        tuple(line for line in draft.setup if defined(line) in used),
        tuple(draft.body),
        tuple(outputs),
        tuple(name for name in draft.leaves if name in used),
    )


def _was_written(draft: Draft, name: str) -> bool:
    """Whether it owns memory that was written, perhaps through a view."""
    values = (each.value for each in draft.pool if each.name == name)
    return any(value._version and value._base is None for value in values)

"""Runs an export's graphs on the evaluator, so that a test needs no compiler."""

import numpy as np

from pyxc.capture.fx.exporting import lower
from pyxc.capture.fx.exporting.tensors import array_of
from pyxc.ir.evaluator import evaluate
from tests.helpers import as_tensors


def evaluated(models, args, shapes=None):
    """A function that calls an entry point as a module would, and the names of the state."""
    points, store = lower(models, args, None, shapes)
    held = {name: array_of(each.tensor).copy() for name, each in store.by_name.items()}

    def call(name, *tensors):
        entry, given = points[name].entry, map(array_of, tensors)
        slots = [*entry["weights"], *entry["inputs"]]
        inputs = [next(given) if s["kind"] == "argument" else held[s["name"]] for s in slots]
        outputs = list(zip(entry["outputs"], evaluate(points[name].graph, inputs), strict=False))
        held.update((slot["name"], x) for slot, x in outputs if slot["kind"] == "state")
        return as_tensors(np.asarray(outputs[0][1])) if outputs else None

    return call, [name for name, each in store.by_name.items() if each.is_state]

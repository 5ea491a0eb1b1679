"""Bundles random graphs, each as an entry point, and compares them with the evaluator."""

import re

import pytest

from pyxc.bundle import write_plan
from pyxc.bundle.plan import plan_of
from pyxc.capture.fx.exporting.symbols import expression_of
from pyxc.ir.passes.checks import checks_in
from pyxc.lower import pipeline
from pyxc.runtime.targets import full_name
from tests.ir.agreement import assert_agree, evaluated
from tools.bundles import CModel, Failure, WasmModel, make


def _slot(kind, name, value):
    shape = list(map(expression_of, value.shape))
    return {"kind": kind, "name": name, "dtype": value.dtype.numpy_name, "shape": shape}


def _entry(title, graph):
    kinds = ["weight" if at in graph.parameters else "argument" for at in range(len(graph.inputs))]
    inputs = [_slot(kinds[at], f"{title}x{at}", x) for at, x in enumerate(graph.inputs)]
    arguments = [each for each in inputs if each["kind"] == "argument"]
    results = [_slot("result", f"y{at}", x) for at, x in enumerate(graph.outputs)]
    checks = [dict(each.attributes) for each in checks_in(graph)]
    check = {"kind": "check", "name": "check", "dtype": "int32", "shape": []}
    return {
        "arguments": [{"name": x["name"], "tree": {"tensor": x["name"]}} for x in arguments],
        "results": {"list": [{"tensor": each["name"]} for each in results]},
        "sizes": {name: {"min": 1, "max": None} for name in graph.symbols()},
        "conditions": [],
        "weights": [each for each in inputs if each["kind"] == "weight"],
        "inputs": arguments,
        "outputs": results + [check] * bool(checks),
        "checks": checks,
    }


def assert_bundle_agrees(cases, host, folder):
    cases = {f"case{at}": case for at, case in enumerate(cases)}
    graphs = {title: pipeline.optimize(case.graph) for title, case in cases.items()}
    entries = {title: _entry(title, graph) for title, graph in graphs.items()}
    stored = {
        f"{title}x{at}": memoryview(case.inputs[at].tobytes())
        for title, case in cases.items()
        for at in case.graph.parameters
    }
    target = "wasm" if host == "wasm" else full_name("cpu")
    write_plan(plan_of({"entries": entries, "state": {}}, graphs, stored, "model", target), folder)
    if host == "c":
        make(folder, "libmodel.so", "CFLAGS=-O0")
    model = CModel(folder) if host == "c" else WasmModel(folder, entries)
    for title, case in cases.items():
        expected, failure = evaluated(case.graph, case.inputs)
        arrays = [x for at, x in enumerate(case.inputs) if at not in case.graph.parameters]
        if failure:
            with pytest.raises(Failure, match=re.escape(failure)):
                model.call(title, *arrays)
        else:
            assert_agree((model.call(title, *arrays), None), (expected, None), case.is_exact)
    model.close()

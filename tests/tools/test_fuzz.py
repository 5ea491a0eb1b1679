"""The fuzzer finds what is wrong and nothing else, and pyxc passes a few of its programs."""

import json
from contextlib import closing
from types import SimpleNamespace

import pytest
import torch

from pyxc.capture.execution import graph_cache
from pyxc.ir import prims
from pyxc.lower.aten import shapes
from tools.fuzz import __main__ as fuzz
from tools.fuzz.comparison import Reference
from tools.fuzz.drawing import draw
from tools.fuzz.programs import Program, parse, run_eagerly
from tools.fuzz.sweep import Sweep
from tools.fuzz.verdicts import judge
from tools.fuzz.worker import Failure, Worker, attempt

NORMAL = "torch.randn(40, 300, generator=seeded(0))"


def program_of(*body, data=NORMAL):
    """Its input is `x0`, and its output is `v0`."""
    return Program((f"x0 = {data}",), body, ("v0",))


def log_of(folder):
    return [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()]


def test_a_seed_gives_one_program_whose_script_reads_back():
    programs = [draw(seed) for seed in range(10)]
    assert len(set(programs)) == 10
    assert draw(3) == programs[3]
    assert [parse(each.script()) for each in programs] == programs


# An expression, and another way to compute it that is just as right.
ILL_CONDITIONED = [
    ("(x0 - x0.mean(1, keepdim=True)).sum(1)", lambda x: (x - x.mean(1, True)).flip(1).sum(1)),
    ("(x0.sum(1) * 1e6).sin()", lambda x: (x.cumsum(1)[:, -1] * 1e6).sin()),
    ("x0.softmax(1).sum(1).floor().long()", lambda x: torch.ones(40, dtype=torch.int64)),
    ("(1 - x0.softmax(1).sum(1)).sqrt()", lambda x: (1 - x.softmax(1).flip(1).sum(1)).sqrt()),
    ("(x0 * 1e-20 * 1e-20) * 1e30", torch.zeros_like),
]


def _set_first(value):
    return lambda y: y.flatten().index_fill(0, torch.tensor(0), value).view_as(y)


# An expression, and a fault in its result.
WRONG = [
    ("x0.flip(0)", lambda y: y.nextafter(y + 1)),
    ("x0.flip(0)", lambda y: y.double()),
    ("x0.flip(0)", lambda y: y[1:]),
    ("x0.long() + 2**60", lambda y: y + 1),
    ("x0.exp().argmax(1)", lambda y: y + 1),
    ("x0 @ x0.T", lambda y: y * 1.0001),
    ("(x0 * 1e4).exp2().clamp(0, 1e30) + 1", _set_first(1.001)),
    ("x0.half().softmax(1)", lambda y: y * 1.05),
    ("(x0 * 3.3e13).softmax(1)", _set_first(torch.nan)),
    ("(x0.sum(1) * 1e6).sin()", _set_first(torch.inf)),
    ("(x0 * x0 - x0 * x0).sqrt()", _set_first(torch.nan)),
    ("((x0 + torch.finfo(torch.float32).min) * 0.2).softmax(1)", _set_first(torch.nan)),
    ("(-x0.abs()).log()", _set_first(0.0)),
]


@pytest.mark.slow
@pytest.mark.parametrize(("expression", "other"), ILL_CONDITIONED)
def test_other_rounding_is_no_difference(expression, other):
    reference = Reference(program_of(f"v0 = {expression}"))
    got = other(reference.eager["x0"])
    assert not torch.allclose(got, reference.eager["v0"], 1e-3, 0, equal_nan=True)
    assert reference.difference({"v0": got}) is None


@pytest.mark.slow
@pytest.mark.parametrize(("expression", "fault"), WRONG)
def test_a_wrong_result_is_a_difference(expression, fault):
    reference = Reference(program_of(f"v0 = {expression}"))
    assert reference.difference(reference.eager) is None
    assert reference.difference({"v0": fault(reference.eager["v0"])})[0] == "v0"


@pytest.mark.slow
def test_a_planted_fault_is_found_and_minimized(dev, monkeypatch, tmp_path):
    # Flips then reverse only the first of their axes.
    planted = vars(prims) | {"reverse": lambda x, axes: prims.reverse(x, axes=axes[:1])}
    sweep = Sweep(attempt, tmp_path, tries=100)
    with monkeypatch.context() as patch:
        patch.setattr(shapes, "prims", SimpleNamespace(**planted))
        for seed in range(300):
            sweep.run({str(seed): draw(seed)}, "device")
            if sweep.scripts:
                break
    graph_cache.forget_all()
    assert log_of(tmp_path)[-1]["verdict"] == "difference"
    small = parse(sweep.scripts[0].read_text())
    assert len(small.body) == 1 < len(draw(seed).body)
    assert ".flip(" in small.body[0]
    assert judge(small, "device", attempt).kind == "ok"


def test_a_fault_that_needs_a_whole_batch_is_reported(tmp_path):
    def fails_when_long(program, door, control):
        return Failure("CompileError", "long") if len(program.body) > 1 else run_eagerly(program)

    sweep = Sweep(fails_when_long, tmp_path, tries=0)
    sweep.run({"a": program_of("v0 = -x0"), "b": program_of("v0 = x0.T")}, "device")
    verdicts = {each["program"]: each["verdict"] for each in log_of(tmp_path)}
    assert verdicts == {"a": "ok", "b": "ok", "a+b": "error"}


def test_a_fault_of_pytorchs_own_tracing_is_counted_apart():
    program, failure = program_of("v0 = -x0"), Failure("RuntimeError", "no")

    def fails_in_pyxc(program, door, control):
        return run_eagerly(program) if control else failure

    assert judge(program, "compile", fails_in_pyxc).kind == "error"
    assert judge(program, "compile", lambda *_: failure).kind == "pytorch"


@pytest.mark.parametrize(
    ("reason", "kind"),
    [("it computes in float64, and the GPU lacks fp64", "refused"), ("no lowering", "error")],
)
def test_only_a_documented_limit_is_a_refusal(reason, kind):
    verdict = judge(program_of("v0 = -x0"), "device", lambda *_: Failure("Unsupported", reason))
    assert verdict.kind == kind


@pytest.mark.slow
def test_the_sweep_outlives_its_worker():
    with closing(Worker({"PYXC_EXECUTION": "reference"}, timeout=300)) as worker:
        dying = program_of("v0 = x0 if x0.is_cpu else __import__('os')._exit(9)")
        verdict = judge(dying, "device", worker.attempt)
        assert (verdict.kind, verdict.subject) == ("error", "crash")
        assert judge(program_of("v0 = -x0"), "device", worker.attempt).kind == "ok"


@pytest.mark.slow
def test_a_few_programs_pass_each_door(tmp_path, pytestconfig):
    target = pytestconfig.getoption("target")
    assert fuzz.main(["--count=5", f"--target={target}", f"--output={tmp_path}"]) == 0
    assert [each["verdict"] for each in log_of(tmp_path / target)] == ["ok"] * 15

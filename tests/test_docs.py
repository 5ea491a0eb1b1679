"""The manual's snippets run, and its links lead somewhere."""

import os
import re
import shutil
import subprocess
import sysconfig

import numpy as np
import pytest

from pyxc.ir.passes.checks import checks_in
from pyxc.ir.text import parse
from tests.helpers import ROOT
from tests.manual import PAGES, python_snippets, run_python_snippets, snippets
from tests.opt.commands import pyxc_opt

SURE_CHECK = """graph() {
  %yes = constant true : i1[]
  check %yes, error="IndexError", message="never"
  return %yes }"""
OFFLINE = "--no-index --no-build-isolation"
SPEED_UP = r"[\d.]+ ±[\d.]+"
# By the start of a command: what is added to keep it short and offline, and what it then prints.
COMMANDS = {
    "make demo": ("--dry-run", "-m examples.demo"),
    "make install": ("--dry-run", "-m pip install"),
    "make test": ("--dry-run", "-m pytest"),
    "pyxc-opt step.pxir -O --emit": ("&& cat step.mlir", "stablehlo.exponential"),
    "pyxc-opt step.pxir -O --target=cpu": ("", "kernel"),
    "pyxc-opt step.pxir --emit=loops": ("", r"loops \w+\(tasks="),
    "pyxc-opt examples/extension": ("", r"(%\d+) = exp .*\n  return \1"),
    "pyxc-opt": ("", r"graph\("),
    "python examples/extension": ("", "the device: within"),
    "pyxc doctor": ("", "ok +compile and run"),
    "pyxc inspect": ("", r"takes x: float32\[batch, 8\](?s:.*)cpu-aarch64"),
    "pyxc run": ("", r"result: float32\[3, 2\]"),
    "pyxc bundle": ("", r"\w+\.weights"),
    "make -C": ("CFLAGS=-O0", r"lib\w+\.so"),
    "native/run": ("", r"float32\[3, 2\]"),
    "model_c/run": ("", r"float32\[3, 2\]"),
    "python -m tools.benchmarks.bundles": ("--help", "distilgpt2"),
    "python -m tools.benchmarks.wasm": ("--help", "onnxruntime-web"),
    "python -m tools.benchmarks.generation": ("--help", "bfloat16"),
    "python -m tools.checks.perplexity": ("--help", "dynamic-int4"),
    "pyxc profile": ("", "Kernel"),
    "python -m tools.benchmarks.fixed_shapes ": (
        "--rounds=2 --sides lazy -- mlp_training",
        rf"MLP training.* {SPEED_UP} (?s:.*)Recording an op takes",
    ),
    "python -m tools.benchmarks.auto": ("expressions", r"the first takes [\d.]+ s; 11 more"),
    "python -m tools.benchmarks.whole_scripts": ("--help", "q_learning_jit"),
    "python -m tools.benchmarks.single_ops": ("topk", r"`topk\(50\)`.*( \| [\d.]+){3}"),
    # No test may depend on a time.
    "python -m tools.benchmarks.ir": ("--ops=100 --rounds=1 --max-ratio=inf", "(?i)pars"),
    "pip install .": (f"{OFFLINE} --dry-run", "Would install pyxc"),
    "pip install 'iree": (f"{OFFLINE} --dry-run", "already satisfied: iree-base-runtime"),
    "pip install --no-deps": (
        f"{OFFLINE} --target=slim && cd slim && python -m pyxc.opt --list-passes",
        "fold-constants",
    ),
    "PYXC_EXECUTION=compiled python -m tools.checks.conformance": ("-k abs", "1 native"),
    "python -m tools.benchmarks.distributed": ("--rounds=2 mlp_training", rf"\({SPEED_UP}\)"),
    "python -m tools.benchmarks.export": (
        "--rounds=2 minilm",
        r"MiniLM.*( \| [\d.]+){3} (?s:.*)first result: [\d.]+ s",
    ),
    "python -m tools.checks.gpu.check build": ("mlp_training && ls bundle", "mlp_training"),
    "python -m tools.checks.gpu.check run": (
        "--target=$GPU --seconds=0.001",
        r"\| mlp_training \| ok",
    ),
    "python -m tools.checks.gpu.report": (
        "mlp_training 'dtypes, rec*' --targets $GPU --output report",
        r"dtypes, recorded \| ok(?s:.*)mlp_training( \| [\d.]+ ms \(\d+ s\)){2}",
    ),
    "python -m tools.fuzz": ("--count=1 --doors device --reference", "cpu device: 1 ok"),
    "python -m tools.checks.accuracy": ("tanh", r"`tanh` \| [\d.]+ "),
    "torchrun": ("--steps=100 --width=32", r"step 100  loss [0-4]\."),
}


def commands_in(snippet):
    """Each line, with what to add to it and what it prints."""
    for line in snippet.splitlines():
        start = next((start for start in COMMANDS if line.startswith(start)), None)
        assert start, f"COMMANDS needs an entry for {line}"
        yield line.partition("  #")[0], *COMMANDS[start]


def shell_snippets(on_gpu):
    return [
        pytest.param(snippet, id=f"{page}-{number}")
        for page in PAGES
        for number, snippet in enumerate(snippets(page, "sh"))
        if ("gpu" in snippet) == on_gpu
    ]


@pytest.fixture
def clone(dev, tmp_path, monkeypatch):
    """A folder to run commands in, with the `step.pxir` that several pages use."""
    for name in ("docs", "examples", "pyxc", "tools"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("node_modules"))
    for name in ("Makefile", "README.md", "constraints.txt", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    run_python_snippets("pyxc-opt.md")
    monkeypatch.delenv("PYXC_EXECUTION")
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)


def assert_commands_run(snippet):
    for command, added, printed in commands_in(snippet):
        done = subprocess.run(
            f"{command} {added}", shell=True, capture_output=True, text=True, timeout=900
        )
        assert done.returncode == 0, f"{command}\n{done.stderr}"
        assert re.search(printed, done.stdout), f"{command}\n{done.stdout}"


def test_each_command_in_the_manual_has_a_way_to_run():
    commands = [each for page in PAGES for s in snippets(page, "sh") for each in commands_in(s)]
    assert len(commands) >= len(COMMANDS)


@pytest.mark.slow
@pytest.mark.parametrize("snippet", shell_snippets(on_gpu=False))
def test_a_shell_snippet_runs(snippet, clone):
    if "model.pyxc" in snippet:
        run_python_snippets("export.md")
        np.save("x.npy", np.ones((3, 8), np.float32))
    if "classifier.pyxc" in snippet:
        run_python_snippets("ship.md")
    assert_commands_run(snippet)


@pytest.mark.slow
@pytest.mark.parametrize("snippet", shell_snippets(on_gpu=True))
def test_a_shell_snippet_runs_on_a_gpu(snippet, gpu, clone, monkeypatch):
    monkeypatch.setenv("GPU", gpu)
    assert_commands_run(snippet)


@pytest.mark.parametrize("page", [page for page in PAGES if python_snippets(page)])
def test_the_python_snippets_of_a_page_run_in_turn(page, dev, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = run_python_snippets(page)
    if page == "passes.md":
        assert not checks_in(names["drop_sure_checks"](parse(SURE_CHECK)))
    else:
        # `test_libraries.py` trains with the callback.
        assert capsys.readouterr().out or list(tmp_path.iterdir()) or "SeedEachStep" in names


@pytest.mark.slow
def test_the_tutorial_gets_what_it_promises(auto, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = run_python_snippets("tutorial.md")
    (graph,), counters = snippets("tutorial.md", "mlir"), names["counters"]
    assert capsys.readouterr().out.startswith(f"{graph}\n14.0\n")
    assert (counters["compiles"], counters["host_reads"]) == (0, 100)
    # How they are split depends on a timing.
    assert counters["executions"] + counters["replays"] == 100
    assert counters["executions"] > 0
    assert names["loss"] < 0.1
    assert names["accuracy"] > 0.95
    assert names["inside"].tolist() == [1, 0]


@pytest.mark.slow
def test_the_measured_steps_are_one_program_each(compiled, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_python_snippets("speed-up.md")
    for counters in (names["plain"], names["captured"]):
        assert (counters["compiles"], counters["executions"]) == (0, 20)


@pytest.mark.slow
def test_a_resumed_run_has_the_same_bits_in_compiled_mode(compiled, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_python_snippets("resume.md")
    assert names["resumed"] == names["unbroken"]


def test_each_graph_in_the_manual_is_valid():
    graphs = [parse(text) for page in PAGES for text in snippets(page, "mlir")]
    assert graphs
    assert all(graph.outputs for graph in graphs)


def test_the_walkthrough_shows_what_each_stage_prints(dev, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_python_snippets("walkthrough.md")
    stages = [[], ["-O"], ["-O", "--target=cpu"], ["--emit=loops"]]
    shown = snippets("walkthrough.md", "mlir") + snippets("walkthrough.md", "text")
    assert [pyxc_opt("step.pxir", *flags)[1] for flags in stages] == shown


def test_each_path_in_the_manual_exists():
    for page, path in PAGES.items():
        for named in re.findall(r"`((?:pyxc|tests|tools)/[\w./]*)`", path.read_text()):
            assert (ROOT / named).exists(), f"{page}: {named}"


def test_each_link_has_its_page_and_heading():
    for path in PAGES.values():
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text()):
            headings = re.findall(
                r"^#+ (.*)", (path.parent / (file or path.name)).read_text(), re.M
            )
            anchors = {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}
            assert not anchor or anchor in anchors, f"{path.name}: {file}#{anchor}"

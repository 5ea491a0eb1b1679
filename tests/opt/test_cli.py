"""`pyxc-opt` as a user runs it."""

import os
import re
import subprocess
import sys

import pytest

from pyxc.ir.graph import Graph
from pyxc.ir.text import parse, to_text
from pyxc.lower import extensions, pipeline
from pyxc.opt import registry
from tests.opt.commands import pyxc_opt

CLEAN = """\
graph(%0: f32[2]) {
  %1 = exp %0 : f32[2]
  %2 = exp %0 : f32[2]
  %3 = add %1, %2 : f32[2]
  %4 = neg %2 : f32[2]
  return %3
}
"""
BAD = CLEAN.replace("neg %2", "neg %9")


def dump_titles(*arguments):
    return re.findall(r"IR Dump (.*?) //", pyxc_opt(*arguments, stdin=CLEAN).err)


def test_with_no_pass_it_prints_what_it_read(tmp_path):
    (tmp_path / "in.pxir").write_text(CLEAN)
    assert pyxc_opt(stdin=CLEAN) == pyxc_opt("-", stdin=CLEAN) == (0, CLEAN, "")
    assert pyxc_opt(tmp_path / "in.pxir") == (0, CLEAN, "")


def test_passes_run_in_the_order_of_their_flags():
    flags = ["--dce", "--pass-pipeline=builtin.module(cse, report-checks)", "--dce"]
    assert dump_titles("--print-ir-after-all", *flags) == [
        "After eliminate-dead-code",
        "After eliminate-common-subexpressions",
        "After report-checks",
        "After eliminate-dead-code",
    ]


def test_it_runs_the_devices_pipeline():
    optimized = pipeline.optimize(parse(CLEAN))
    assert pyxc_opt("-O", stdin=CLEAN).out == to_text(optimized)
    for flags in ([], ["-O"]):
        portable = pyxc_opt(*flags, "--emit=stablehlo", stdin=CLEAN).out
        assert portable == pipeline.portable_stablehlo(optimized)
    for flags in ([], ["--target=cpu"], ["-O", "--target=cpu"]):
        for_iree = pyxc_opt(*flags, "--emit=iree", stdin=CLEAN).out
        assert for_iree == pipeline.iree_stablehlo(optimized, "cpu")


def test_every_pass_of_the_device_has_a_flag_and_a_summary():
    listed = pyxc_opt("--list-passes").out
    for_targets = (*pipeline.passes_for(None), *pipeline.passes_for("cpu"))
    for transform in {*pipeline.optimization_passes(), *for_targets}:
        flag = f"--{registry.name_of(transform)}"
        assert re.search(rf"^  {flag}\b.*  \S", listed, re.MULTILINE)
        assert pyxc_opt(flag, stdin=CLEAN).status == 0


@pytest.mark.parametrize("flag", ["--cse", "--dce", "--canonicalize", "--inline", "--sccp"])
def test_mlirs_names_for_passes(flag):
    assert pyxc_opt(flag, stdin=CLEAN).status == 0


@pytest.mark.parametrize("prefix", ["--", "--mlir-"])
def test_choosing_what_to_print(prefix):
    def titles(*flags):
        found = dump_titles("--cse", "--dce", "--dce", *(prefix + flag for flag in flags))
        return [re.sub(r"eliminate-(\w+).*", r"\1", title) for title in found]

    assert titles("print-ir-before=cse") == ["Before common"]
    assert titles("print-ir-after=dce") == ["After dead", "After dead"]
    assert titles("print-ir-before-all") == ["Before common", "Before dead", "Before dead"]
    assert titles("print-ir-after-change") == ["After common", "After dead"]
    assert titles("print-ir-after-change", "print-ir-after=dce") == ["After dead"]


def test_timing_lists_each_phase_on_standard_error():
    status, out, err = pyxc_opt("--mlir-timing", "--report-checks", stdin=CLEAN)
    assert (status, out) == (0, CLEAN)
    phases = re.findall(r"^  (\S+) +[\d.]+ s", err, re.MULTILINE)
    assert phases == ["parse", "verify", "report-checks", "verify", "emit", "total"]


def test_an_error_shows_the_line_and_a_caret(tmp_path):
    path = tmp_path / "bad.pxir"
    path.write_bytes("\ufeffgraph(%値: f32[]) {\r\n\t%y = add %値, %z\r\n".encode())
    status, out, err = pyxc_opt(path)
    assert (status, out) == (1, "")
    assert err.splitlines() == [
        f"{path}:2:15: error: %z is not defined before this use",
        "\t%y = add %値, %z",
        "\t              ^",
    ]


def test_an_error_in_a_long_line_shows_only_its_surroundings():
    err = pyxc_opt(stdin=f"graph() {{\n%c = constant [{'1, ' * 500}?{', 1' * 500}]").err
    _, line, caret = err.splitlines()
    assert len(line) < 210
    assert line.index("?") == caret.index("^")


@pytest.mark.parametrize(
    "data", [b"", b"\n\n", b"// nothing", b"\x89PNG\r\n\x1a\n\0\0", b"\0" * 99]
)
@pytest.mark.parametrize("flags", [[], ["--split-input-file"]])
def test_what_is_not_ir_is_refused(data, flags):
    status, out, err = pyxc_opt(*flags, stdin=data)
    assert (status, out) == (1, "")
    assert err.startswith("<stdin>:1:1: error: expected 'graph'")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_other_encodings(encoding):
    assert pyxc_opt(stdin=f"// café\n{CLEAN}".encode(encoding)) == (0, CLEAN, "")


def test_text_copied_with_a_terminals_colours():
    assert "found a terminal's colour code" in pyxc_opt(stdin=f"\x1b[1m{CLEAN}\x1b[0m").err


def test_a_string_in_another_encoding_is_not_guessed_at():
    text = 'graph() {\n  my.op name="café"\n  return\n}'
    assert "2:14: error: this string is not UTF-8" in pyxc_opt(stdin=text.encode("cp1252")).err


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        ([], BAD),
        (["--split-input-file"], f"{CLEAN}// -----\n{BAD}"),
        (["--verify-diagnostics"], f"{CLEAN}// expected-error {{{{none}}}}"),
        (["-O"], CLEAN.replace("neg %2", "no.such_op %2")),
    ],
)
def test_a_failure_leaves_the_output_file_alone(tmp_path, flags, text):
    output = tmp_path / "out.pxir"
    output.write_text("precious")
    assert pyxc_opt(*flags, "-o", output, stdin=text).status == 1
    assert output.read_text() == "precious"
    assert os.listdir(tmp_path) == ["out.pxir"]


def test_the_output_may_be_the_input_or_a_link_and_keeps_its_mode(tmp_path):
    path, link = tmp_path / "graph.pxir", tmp_path / "link.pxir"
    path.write_text(CLEAN)
    path.chmod(0o600)
    link.symlink_to(path)
    assert pyxc_opt(path, "--dce", "-o", link) == (0, "", "")
    assert path.read_text() == CLEAN.replace("  %4 = neg %2 : f32[2]\n", "")
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600


def test_files_that_cannot_be_used(tmp_path):
    for flags, message in [
        ([tmp_path / "missing"], "cannot read .*missing: No such file"),
        ([tmp_path], "cannot read .*: Is a directory"),
        (["-o", tmp_path / "missing" / "out"], "cannot write .*out: No such file"),
        (["-o", tmp_path], "cannot write .*: Is a directory"),
    ]:
        status, _, err = pyxc_opt(*flags, stdin=CLEAN)
        assert status == 1
        assert re.match(f"pyxc-opt: error: {message}", err)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--canonicalise"], "did you mean --canonicalize?"),
        (["--pass-pipeline=cse,dec"], "unknown pass 'dec'"),
        (["--print-ir-after=nothing"], "unknown pass 'nothing'"),
        (["--target=tpu"], "unknown target 'tpu'; the targets are cpu"),
        (["--target=cpu", "--target=cpu"], "only once"),
        (["--target=cpu", "--emit=stablehlo"], "use --emit=iree"),
        (["--emit=vmfb", "--split-input-file"], "writes one program"),
        (["--seed=-1"], "at least 0"),
    ],
)
def test_bad_command_lines(flags, message):
    status, out, err = pyxc_opt(*flags, stdin=CLEAN)
    assert (status, out) == (2, "")
    assert message in err


def test_split_input_goes_on_after_an_error_and_counts_lines_from_the_top():
    status, out, err = pyxc_opt("--split-input-file", stdin="// -----\n".join([CLEAN, BAD, CLEAN]))
    assert (status, out) == (1, f"{CLEAN}// -----\n{CLEAN}")
    assert err.startswith("<stdin>:13:12: error: %9")


@pytest.mark.parametrize(
    ("comment", "complaints"),
    [
        ("// expected-error @+1 {{is not defined}}", []),
        ("// expected-error@below {{%9}}", []),
        ("// expected-error {{%9}}", ["was not produced", "unexpected error"]),
        ("// expected-error @+1 {{other words}}", ["was not produced", "unexpected error"]),
        ("// expected-error @+1 %9", ["write this as", "unexpected error"]),
        ("", ["unexpected error"]),
    ],
)
def test_verify_diagnostics(comment, complaints):
    text = BAD.replace("  %4", f"{comment}\n  %4")
    status, _, err = pyxc_opt("--verify-diagnostics", stdin=text)
    assert status == bool(complaints)
    assert re.findall("was not produced|unexpected error|write this as", err) == complaints


def test_verify_each_names_the_pass_that_broke_the_graph(monkeypatch):
    def drop_first(graph):
        return Graph(graph.inputs, graph.nodes[1:], graph.outputs)

    monkeypatch.setitem(extensions.passes, "drop-first", drop_first)
    flag = "--pass-pipeline=drop-first,report-checks"
    assert "--verify-each will name it" in pyxc_opt(flag, stdin=CLEAN).err
    err = pyxc_opt(flag, "--verify-each", stdin=CLEAN).err
    assert err.startswith("<stdin>:4:8: error: drop-first broke the graph: add uses a value")


def test_a_pass_that_crashes_gives_a_traceback_only_on_request(monkeypatch):
    def crash(graph):
        return graph.nodes[99]

    monkeypatch.setitem(extensions.passes, "crash", crash)
    status, _, err = pyxc_opt("--pass-pipeline=crash", stdin=CLEAN)
    assert status == 1
    assert err.startswith("<stdin>:1:1: error: crash failed: IndexError")
    with pytest.raises(Exception, match="crash failed"):
        pyxc_opt("--pass-pipeline=crash", "--traceback", stdin=CLEAN)


@pytest.mark.parametrize(
    ("flags", "op", "loaded"),
    [
        (["-O", "--target=cpu", "--check", "--emit=dot"], "neg %2", set()),
        (["--dce"], "aten.neg self=%2", set()),
        (["--emit=stablehlo"], "neg %2", {"iree"}),
    ],
)
def test_slow_imports_load_only_when_needed(flags, op, loaded):
    command = [sys.executable, "-X", "importtime", "-m", "pyxc.opt", *flags]
    text = CLEAN.replace("neg %2", op)
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
    assert set(re.findall(r"\| +(torch|iree|ml_dtypes)\b", done.stderr)) == loaded

"""Runs the `// RUN:` lines of each .pxir file here, as LLVM's lit does.

A line is a pipeline of `pyxc-opt` and `filecheck`. `%s` is the file, `not` expects a command to
fail, `2>&1` sends its reports down the pipe too, and a last backslash continues the line.
"""

import re
import shlex
from pathlib import Path

import pytest

from tests.manual import snippets
from tests.opt import commands

ROOT = Path(__file__).parent
PROGRAMS = {
    "pyxc-opt": commands.pyxc_opt,
    "filecheck": commands.filecheck,
    "FileCheck": commands.filecheck,
}


def run_lines(path):
    lines = re.findall(r"^\s*// RUN:(.*)$", path.read_text(encoding="utf-8"), re.MULTILINE)
    return "\n".join(lines).replace("\\\n", " ").splitlines()


def run_command(words, stdin):
    must_fail, merges = words[0] == "not", "2>&1" in words
    program, *arguments = (word for word in words[must_fail:] if word != "2>&1")
    status, out, err = PROGRAMS[program](*arguments, stdin=stdin)
    if status != int(must_fail):
        report = f"{shlex.join(words)} exited with {status}\n{err}{out}\nIts input was:\n{stdin}"
        pytest.fail(report, pytrace=False)
    return err + out if merges else out


@pytest.mark.parametrize(
    "path", sorted(ROOT.rglob("*.pxir")), ids=lambda path: path.relative_to(ROOT).as_posix()
)
def test_run_lines(path):
    assert_run_lines_pass(path)


def test_the_manuals_example(tmp_path):
    (snippet,) = snippets("pyxc-opt.md", "mlir")
    (path := tmp_path / "example.pxir").write_text(snippet)
    assert_run_lines_pass(path)


def assert_run_lines_pass(path):
    lines = run_lines(path)
    assert lines, "the file has no RUN line"
    for line in lines:
        assert re.search("filecheck|--verify-diagnostics|--check", line, re.I), "it checks nothing"
        piped = ""
        for command in line.split(" | "):
            words = [word.replace("%s", str(path)) for word in shlex.split(command)]
            piped = run_command(words, piped)

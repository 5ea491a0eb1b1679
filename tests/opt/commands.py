"""Runs `pyxc-opt` and FileCheck in this process, which is far quicker than starting them."""

import io
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock

from filecheck.matcher import Matcher
from filecheck.options import parse_argv_options

from pyxc.opt import cli


class Finished(NamedTuple):
    status: int
    out: str
    err: str


def pyxc_opt(*arguments, stdin=""):
    return _captured(lambda: cli.main([str(each) for each in arguments]), stdin)


def filecheck(*arguments, stdin=""):
    options = parse_argv_options(["filecheck", *arguments])
    return _captured(lambda: Matcher.from_opts(options).run(), stdin)


def _captured(main, stdin):
    data = stdin.encode() if isinstance(stdin, str) else stdin
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", "backslashreplace") for _ in range(2))
    source = io.TextIOWrapper(io.BytesIO(data), "utf-8")
    with mock.patch("sys.stdin", source), redirect_stdout(out), redirect_stderr(err):
        try:
            status = main()
        except SystemExit as stop:
            status = stop.code
    return Finished(status, *(each.detach().getvalue().decode() for each in (out, err)))

"""Runs IREE's tools in subprocesses, so that their crashes and leaks stay out of ours."""

import contextlib
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence

from pyxc.errors import CompileError, CompileKilled
from pyxc.settings import config
from pyxc.support import interrupts, processes


@interrupts.contextmanager
def started(command: Sequence[str], source: str) -> Iterator[Callable[[], bytes]]:
    """Starts a tool on `source`, and gives a function that waits for its output.

    A tool that is still running when the block ends is killed.
    """
    limit = config.compile_timeout
    with contextlib.ExitStack() as stack:
        try:
            # With files for its input and its log, it never waits for us.
            given, log = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(2))
            given.write(source.encode())
            given.seek(0)
            process = subprocess.Popen(command, stdin=given, stdout=subprocess.PIPE, stderr=log)
        except OSError as error:
            interrupts.pass_on(error)
            raise CompileError(f"it did not start: {error}") from None
        stack.enter_context(process)
        stack.callback(process.kill)

        def output() -> bytes:
            try:
                printed, _ = process.communicate(timeout=limit)
            except subprocess.TimeoutExpired:
                raise CompileError(f"it took more than PYXC_COMPILE_TIMEOUT, {limit:g} s") from None
            if process.returncode or not printed:
                log.seek(0)
                raise (CompileKilled if processes.was_killed(process.returncode) else CompileError)(
                    f"exit status {process.returncode}: {log.read().decode(errors='replace')}"
                )
            return printed

        yield output

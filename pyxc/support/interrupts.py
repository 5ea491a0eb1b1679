"""Keeps state consistent when a signal handler raises, as Ctrl-C's does.

CPython runs a handler when a Python function starts, when a C function returns, and between loop
iterations. So a sequence of plain assignments is atomic, and a change of state should be one.
"""

import dis
import functools
import operator
import sys
import traceback
from collections.abc import Callable, Generator, Iterator
from types import FrameType
from typing import Any, Generic, ParamSpec, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])
Parameters = ParamSpec("Parameters")
Value = TypeVar("Value")

# The operand of RESUME with which the interpreter does not look for signals.
_AFTER_YIELD_FROM = 2


def uninterrupted(function: Function) -> Function:
    """No handler runs as the function starts, and so none in it until it loops or calls.

    It may call others of its kind. This is for code whose exception would be dropped, as a
    finalizer's is, or would abort the process.
    """
    code = function.__code__
    start = next(each for each in dis.get_instructions(code) if each.opname == "RESUME")
    instructions = bytearray(code.co_code)
    instructions[start.offset + 1] = _AFTER_YIELD_FROM
    function.__code__ = code.replace(co_code=bytes(instructions))
    return function


@uninterrupted
def finish(action: Callable[[], object]) -> None:
    """Runs the action, and runs it again if it is interrupted. It must be idempotent."""
    try:
        action()
    except BaseException:
        action()
        raise


def guarded(manager: Value) -> Value:
    """For a context manager that is written in C, such as a lock.

    Python 3.14 runs handlers just after such an `__enter__`, and then never calls `__exit__`.
    """
    return cast(Value, _Guarded(manager)) if sys.version_info >= (3, 14) else manager


class _Guarded:
    __slots__ = ("__exit__", "_enter", "_manager")

    def __init__(self, manager: Any) -> None:
        self._manager, self.__exit__ = manager, manager.__exit__
        # The manager's `__enter__` may depend on the thread.
        self._enter = functools.partial(operator.methodcaller("__enter__"), manager)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._manager, name)

    # No handler runs after an attribute is read, or after a Python function returns.
    _entered: Any = property(operator.methodcaller("_enter"))

    @uninterrupted
    def __enter__(self) -> Any:
        return self._entered


def contextmanager(
    function: Callable[Parameters, Iterator[Value]],
) -> Callable[Parameters, "_Block[Value]"]:
    """`contextlib`'s may leave the generator's `finally` undone for as long as a traceback lives.

    The generator must make its change inside its `try`, and must not swallow an exception.
    """

    @functools.wraps(function)
    def block(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        return _Block(functools.partial(function, *args, **kwargs))

    return block


class _Block(Generic[Value]):
    __slots__ = ("_start", "_steps")

    def __init__(self, start: Callable[[], Any]) -> None:
        self._start = start

    def __call__(self, function: Function) -> Function:
        """As a decorator, it wraps each call."""

        @functools.wraps(function)
        def inside(*args: Any, **kwargs: Any) -> Any:
            with _Block(self._start):
                return function(*args, **kwargs)

        return cast(Function, inside)

    def __enter__(self) -> Value:
        steps: Generator[Value, None, None] = self._start()
        self._steps = steps
        try:
            return next(steps)
        except BaseException:
            self._steps.close()
            raise

    @uninterrupted
    def __exit__(self, kind: object, error: BaseException | None, frames: Any) -> None:
        # A generator would turn `StopIteration` into another error.
        if error is None or kind is StopIteration:
            next(self._steps, None)
            return
        try:
            self._steps.throw(error)
        except BaseException as raised:
            if raised is not error:
                raise
            error.__traceback__ = frames


def is_from_handler(error: BaseException) -> bool:
    """Whether a signal handler raised it. A handler's argument is the frame it interrupted."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return any(map(_was_given, frames[1:], frames))


def _was_given(frame: FrameType, caller: FrameType) -> bool:
    values = list(frame.f_locals.values())
    values += [each for value in values if type(value) is tuple for each in value[-1:]]
    return any(value is caller for value in values)


def pass_on(error: BaseException) -> None:
    """Re-raises a signal handler's error, such as `TimeoutError`, that an `except` has caught."""
    if is_from_handler(error):
        raise error


class suppress:  # noqa: N801  (it stands in for `contextlib`'s)
    """Like `contextlib.suppress`, but never suppresses an error from a signal handler."""

    def __init__(self, *kinds: type[Exception]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> bool:
        return isinstance(error, self._kinds) and not is_from_handler(error)

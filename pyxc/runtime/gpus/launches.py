"""Keeping a module's kernel launches within what IREE's runtime and a GPU's driver accept."""

import re

from pyxc.errors import CompileError

_MAX_BINDINGS, _MAX_CONSTANTS = 16, 64
_LAYOUT = re.compile(r"#hal\.pipeline\.layout<(?:constants = (\d+), )?bindings = \[(.*?)\]")
_MIN_BYTES = 16
_ALLOCATION = re.compile(
    r"(?P<op>%\w+ = hal\.device\.queue\.alloca.* : !hal\.buffer)\{(?P<size>%[\w-]+)\}"
)
_BINDING = re.compile(r"!hal\.buffer\)\[(\S+), (\S+)\]")
_LAUNCH = re.compile(
    r"hal\.command_buffer\.dispatch<.*?workgroups\(\[(?P<grid>.*?)\]\).*?flags\(.*?\)", re.DOTALL
)


def require_loadable(module: str) -> None:
    """A CUDA kernel with too many arguments compiles, and fails only where it is loaded."""
    for constants, bindings in _LAYOUT.findall(module):
        buffers, numbers = bindings.count("#hal.pipeline.binding"), int(constants or 0)
        if buffers > _MAX_BINDINGS or numbers > _MAX_CONSTANTS:
            raise CompileError(
                f"a kernel takes {buffers} buffers and {numbers} numbers, where IREE loads at "
                f"most {_MAX_BINDINGS} and {_MAX_CONSTANTS}"
            )


def allow_empty_tensors(module: str) -> str:
    """Guards each launch against empty tensors, since a size such as `n - 1` may be 0.

    A driver rejects an empty launch, and IREE then fails every later call too.
    """
    return _LAUNCH.sub(_guarded, _ALLOCATION.sub(_padded, module))


def _padded(allocation: re.Match[str]) -> str:
    name = f"%allocation{allocation.start()}"
    return (
        f"{name}_least = arith.constant {_MIN_BYTES} : index\n"
        f"{name} = arith.maxui {allocation['size']}, {name}_least : index\n"
        f"{allocation['op']}{{{name}}}"
    )


def _guarded(launch: re.Match[str]) -> str:
    """Skips a launch whose grid is empty. An empty operand, which is never read, gets one byte."""
    (x, y, z), name = launch["grid"].split(", "), f"%launch{launch.start()}"
    lines = [
        f"{name}_0 = arith.constant 0 : index",
        f"{name}_1 = arith.constant 1 : index",
        f"{name}_xy = arith.minsi {x}, {y} : index",
        f"{name}_xyz = arith.minsi {name}_xy, {z} : index",
        f"{name}_runs = arith.cmpi sgt, {name}_xyz, {name}_0 : index",
        f"scf.if {name}_runs {{",
    ]

    def never_empty(binding: re.Match[str]) -> str:
        (offset, length), own = binding.groups(), f"{name}_at{binding.start()}"
        lines.append(
            f"{own}_is_empty = arith.cmpi eq, {length}, {name}_0 : index\n"
            f"{own}_offset = arith.select {own}_is_empty, {name}_0, {offset} : index\n"
            f"{own}_length = arith.select {own}_is_empty, {name}_1, {length} : index"
        )
        return f"!hal.buffer)[{own}_offset, {own}_length]"

    dispatch = _BINDING.sub(never_empty, launch[0])
    return "\n".join([*lines, dispatch, "}"])

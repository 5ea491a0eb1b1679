"""Keeps the host code that IREE plans from allocating or binding nothing, which drivers reject."""

import re

_MIN_BYTES = 16
_ALLOCATION = re.compile(
    r"(?P<op>%\w+ = hal\.device\.queue\.alloca.* : !hal\.buffer)\{(?P<size>%[\w-]+)\}"
)
_BINDING = re.compile(r"!hal\.buffer\)\[(\S+), (\S+)\]")
_LAUNCH = re.compile(r"hal\.command_buffer\.dispatch<.*?flags\(.*?\)", re.DOTALL)


def allow_empty_tensors(module: str) -> str:
    """For a module in IREE's HAL dialect. A size may be 0, or become so, as `n - 1` does."""
    return _LAUNCH.sub(_with_whole_bindings, _ALLOCATION.sub(_padded, module))


def _padded(allocation: re.Match[str]) -> str:
    name = f"%allocation{allocation.start()}"
    return (
        f"{name}_least = arith.constant {_MIN_BYTES} : index\n"
        f"{name} = arith.maxui {allocation['size']}, {name}_least : index\n"
        f"{allocation['op']}{{{name}}}"
    )


def _with_whole_bindings(launch: re.Match[str]) -> str:
    """An empty operand, which is never read, gets one byte."""
    name = f"%launch{launch.start()}"
    lines = [f"{name}_{number} = arith.constant {number} : index" for number in (0, 1)]

    def never_empty(binding: re.Match[str]) -> str:
        (offset, length), own = binding.groups(), f"{name}_at{binding.start()}"
        lines.append(
            f"{own}_is_empty = arith.cmpi eq, {length}, {name}_0 : index\n"
            f"{own}_offset = arith.select {own}_is_empty, {name}_0, {offset} : index\n"
            f"{own}_length = arith.select {own}_is_empty, {name}_1, {length} : index"
        )
        return f"!hal.buffer)[{own}_offset, {own}_length]"

    dispatch = _BINDING.sub(never_empty, launch[0])
    return "\n".join([*lines, dispatch])

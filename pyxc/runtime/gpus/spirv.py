"""Post-processes IREE's SPIR-V before it is serialized, for what IREE has no flag for."""

import re

from pyxc.errors import CompileError

_FLOAT_OP = re.compile(r"(= spirv\.(?:FAdd|FSub|FMul|FDiv|FNegate|VectorTimesScalar) [^:{]*) :")
_SHARED_MEMORY = re.compile(r"spirv\.GlobalVariable .*, Workgroup>")
_SIGN_EXTENSION = re.compile(r"%(\w+) = spirv\.SConvert (%\w+) : (\S*i(\d+)>?) to (\S*i(\d+)>?)")
_KERNEL = re.compile(r'spirv\.module .*?"LocalSize", \d+, \d+, \d+', re.DOTALL)
_THREAD_AXIS = re.compile(
    r"(%\w+) = spirv\.Load \"Input\" %__builtin__(\w+?)__|CompositeExtract (%\w+)\[(\d)"
)
_ONE_TARGET = re.compile(
    r"spirv\.BranchConditional (?P<flag>%\w+), (?P<label>\^\w+)(?P<first>\(.*?\)|), "
    r"(?P=label)(?P<second>\(.*\)|)\n"
)
# Such a branch and its block, which runs to the next label at its own depth.
_MERGED_ARMS = re.compile(
    _ONE_TARGET.pattern
    + r"(?P<depth> *)(?P=label)\b(?P<parameters>.*)\n(?P<body>(?:(?P=depth) .*\n)*)"
)
_VALUE = re.compile(r"%[\w-]+")
_DEFINITION = re.compile(r"(%[\w-]+)(?::| =)")


def make_safe(module: str) -> str:
    if _SHARED_MEMORY.search(module):
        raise CompileError("a kernel's threads share memory, in which IREE lets them race")
    while found := _MERGED_ARMS.search(module):
        module = module[: found.start()] + _with_two_arms(found) + module[found.end() :]
    if _ONE_TARGET.search(module):
        raise CompileError("both arms of a kernel's branch are one block")
    module = _KERNEL.sub(lambda found: _without_twin_threads(found[0]), module)
    module = _SIGN_EXTENSION.sub(_by_shifting, module)
    # Otherwise a driver simplifies `(a + b) - b` to `a`. Explicit `fma`s are kept.
    return _FLOAT_OP.sub(r"\1 {no_contraction} :", module)


def _with_two_arms(found: re.Match[str]) -> str:
    """MLIR merges two arms that differ only in operands, and its SPIR-V then always takes one."""
    parameters, body = _VALUE.findall(found["parameters"]), found["body"]

    def arm(label: str, operands: str, suffix: str) -> str:
        names = {each: f"%v{each[1:]}{suffix}" for each in _DEFINITION.findall(body)}
        names |= zip(parameters, _VALUE.findall(operands), strict=True)
        return f"{found['depth']}{label}:\n" + _VALUE.sub(lambda x: names.get(x[0], x[0]), body)

    first, second = found["label"], f"{found['label']}_else"
    arms = arm(first, found["first"], "_then") + arm(second, found["second"], "_else")
    return f"spirv.BranchConditional {found['flag']}, {first}, {second}\n{arms}"


def _without_twin_threads(kernel: str) -> str:
    """Threads that differ only along an axis which the kernel never reads would race."""
    sources, read = dict[str, str](), set[int]()
    for loaded, builtin, vector, axis in _THREAD_AXIS.findall(kernel):
        if loaded:
            sources[loaded] = builtin
        elif sources.get(vector, "").endswith("InvocationId"):
            read.add(int(axis))
    start, *sizes = kernel.rsplit(", ", 3)
    return ", ".join([start, *(size if axis in read else "1" for axis, size in enumerate(sizes))])


def _by_shifting(found: re.Match[str]) -> str:
    """Mesa's software driver compares a sign-extended index with a constant wrongly."""
    name, operand, narrow, narrow_bits, wide, wide_bits = found.groups()
    if (gap := int(wide_bits) - int(narrow_bits)) < 0:
        return found[0]
    amount = f"dense<{gap}>" if wide.startswith("vector") else gap
    return (
        f"%gap{name} = spirv.Constant {amount} : {wide}\n"
        f"%wide{name} = spirv.UConvert {operand} : {narrow} to {wide}\n"
        f"%high{name} = spirv.ShiftLeftLogical %wide{name}, %gap{name} : {wide}, {wide}\n"
        f"%{name} = spirv.ShiftRightArithmetic %high{name}, %gap{name} : {wide}, {wide}"
    )

"""Checks that a function of the loop IR is well formed, and that it fits a machine."""

from collections.abc import Callable, Sequence

from pyxc.errors import IRError
from pyxc.ir.dtypes import DType
from pyxc.ir.primitive import PRIMITIVES, require
from pyxc.ir.types import TensorType
from pyxc.lower.codegen.loops.ir import Buffer, Function, IndexVar, Op, Operand, Register, Space
from pyxc.lower.machines import Machine

INDEX_ARITHMETIC = ("add", "mul", "div", "rem", "min", "max")

# The kinds of the operands and results: `i` is an index, `r` a register and `b` a buffer.
_SIGNATURES = {
    **dict.fromkeys(["argument", "task_id", "thread_id"], "->i"),
    **{f"index.{name}": "ii->i" for name in INDEX_ARITHMETIC},
    "index.less": "ii->r",
    "from_index": "i->r",
    "to_index": "r->i",
    "constant": "->r",
    "broadcast": "r->r",
    "extract": "r->r",
    "fma": "rrr->r",
    "copysign": "rr->r",
    "signed_shift": "rr->r",
    # It adds to each lane the dot product of four unsigned bytes with the signed ones of its word.
    "byte_dot": "rrr->r",
    # The same for two `bf16`, in `f32`.
    "bf16_dot": "rrr->r",
    "buffer": "i->b",
    "load": "bi->r",
    "store": "bir->",
    "prefetch": "bi->",
    "is_same_memory": "bb->r",
    "barrier": "->",
    # The register of the thread whose number differs by the attribute, bit for bit.
    "shuffle": "r->r",
    # It copies the attribute's number of elements to shared memory, or zeros unless the flag is
    # set. They arrive by the thread's next `await_copies`.
    "async_copy": "bibir->",
    "await_copies": "->",
    # PTX's `ldmatrix.x4`, transposed if the attribute is true, and `mma.m16n8k16`, or for TF32
    # `mma.m16n8k8`.
    "load_fragments": "bi->r",
    "mma": "rrr->r",
    "if": "r->",
}
_LOCAL = (Space.SHARED, Space.PRIVATE)
_FLAG, _WORD, _LONG = (TensorType(each, (1,)) for each in (DType.i1, DType.i32, DType.i64))


def verify(function: Function, machine: Machine) -> None:
    """Raises `IRError` at the first broken rule."""
    try:
        _verify_ops(function.ops, set(), is_top_level=True)
        _verify_limits(function, machine)
    except IRError as error:
        raise IRError(f"in the loops of {function.name}: {error}") from None


def _verify_limits(function: Function, machine: Machine) -> None:
    local = function.buffers(*_LOCAL)
    subgroup = machine.gpu.subgroup_size if machine.gpu else 1
    for op in function.walk():
        require(op.name != "shuffle" or op.attribute < subgroup, "a shuffle leaves its subgroup")
    require(all(isinstance(each.size, int) for each in local), "local memory needs a fixed size")
    shared = sum(x.size * x.dtype.bits // 8 for x in local if x.space is Space.SHARED)
    for what, count, limit in [
        ("threads", function.threads, machine.max_threads),
        ("bytes of shared memory", shared, machine.shared_memory_bytes),
        ("buffers", len(function.buffers(*Space)) - len(local), machine.max_buffers),
    ]:
        assert isinstance(count, int)
        require(count <= limit, f"it needs {count} {what}, and {machine.name} has {limit}")


def _verify_ops(ops: Sequence[Op], defined: set[Operand], is_top_level: bool = False) -> None:
    for op in ops:
        try:
            _require_defined(op.operands, defined)
            require(defined.isdisjoint(op.results), "it defines a value for the second time")
            require(is_top_level or op.name not in ("argument", "buffer"), "it must not be nested")
            require(
                (op.body is not None) == (op.name in ("for", "if")), "only for and if have a body"
            )
            kinds = f"{_kinds(op.operands)}->{_kinds(op.results)}"
            require(kinds == (wanted := _signature(op)), f"it must be {wanted}, not {kinds}")
            require(_has_right_types(op), "the types do not fit")
        except IRError as error:
            raise IRError(f"{op.name}: {error}") from None
        if op.body:
            inner = defined | {*op.body.arguments}
            _verify_ops(op.body.ops, inner)
            _require_defined(op.body.results, inner)
        defined.update(op.results)


def _require_defined(operands: Sequence[Operand], defined: set[Operand]) -> None:
    is_known = all(isinstance(each, int) or each in defined for each in operands)
    require(is_known, "it uses a value that is not in scope")


def _kinds(values: Sequence[Operand]) -> str:
    return "".join(
        "i" if isinstance(each, int | IndexVar) else "b" if isinstance(each, Buffer) else "r"
        for each in values
    )


def _signature(op: Op) -> str:
    if op.name in _SIGNATURES:
        return _SIGNATURES[op.name]
    if op.name == "for":
        carried = "r" * len(op.results)
        return f"iii{carried}->{carried}"
    is_elementwise = op.name in PRIMITIVES and PRIMITIVES[op.name].is_elementwise
    require(is_elementwise or op.name == "pack", "there is no such op")
    return f"{'r' * len(op.operands)}->r"


def _types(values: Sequence[Operand]) -> list[TensorType]:
    return [TensorType(x.dtype, (x.lanes,)) for x in values if isinstance(x, Register)]


def _has_right_types(op: Op) -> bool:
    operands, results = _types(op.operands), _types(op.results)
    if op.name in _TYPE_RULES:
        return _TYPE_RULES[op.name](op, *operands, *results)
    if op.name in _SIGNATURES:
        return True
    attributes = {"dtype": results[0].dtype} if op.name in ("convert", "bitcast") else {}
    return list(PRIMITIVES[op.name].infer(operands, attributes)) == results


def _loop_fits(op: Op, *_: TensorType) -> bool:
    assert op.body is not None
    step, sides = op.operands[2], (op.operands, op.body.arguments, op.body.results)
    has_counter = _kinds(op.body.arguments) == "i" + _kinds(op.results)
    carries = all(_types(each) == _types(op.results) for each in sides)
    return isinstance(step, int) and step > 0 and has_counter and carries


def _access_fits(op: Op, value: TensorType) -> bool:
    buffer = op.operands[0]
    assert isinstance(buffer, Buffer)
    require(op.name.startswith("load") or buffer.space is not Space.INPUT, "it writes to an input")
    return value.dtype is buffer.dtype


def _extract_fits(op: Op, whole: TensorType, part: TensorType) -> bool:
    (lanes,), (count,) = whole.shape, part.shape
    return whole.dtype is part.dtype and op.attribute >= 0 and op.attribute + count <= lanes


def _pack_fits(_: Op, *types: TensorType) -> bool:
    *parts, whole = types
    return {x.dtype for x in parts} == {whole.dtype} and sum(x.size for x in parts) == whole.size


def _copy_fits(op: Op, flag: TensorType) -> bool:
    target, _, source, *_ = op.operands
    assert isinstance(target, Buffer)
    assert isinstance(source, Buffer)
    is_whole = op.attribute * source.dtype.bits in (32, 64, 128) and source.dtype is target.dtype
    return flag == _FLAG and is_whole and target.space is Space.SHARED


def _mma_fits(_: Op, x: TensorType, y: TensorType, *totals: TensorType) -> bool:
    lanes = {DType.f16: 8, DType.bf16: 8, DType.f32: 4}.get(x.dtype, 0)
    return (x.size, y) == (lanes, x.with_shape([lanes // 2])) and set(totals) == {
        TensorType(DType.f32, (4,))
    }


def _are_like_floats(_: Op, *types: TensorType) -> bool:
    return len(set(types)) == 1 and types[0].dtype.is_float


# Each takes the op, and the types of the registers among its operands and results.
_TYPE_RULES: dict[str, Callable[..., bool]] = {
    "constant": lambda op, x: x == (DType.of(op.attribute), (op.attribute.size,)),
    "broadcast": lambda _, x, wide: x == wide.with_shape([1]),
    "extract": _extract_fits,
    "pack": _pack_fits,
    "shuffle": lambda _, x, y: x == y == _WORD,
    "async_copy": _copy_fits,
    "load_fragments": lambda op, x: _access_fits(op, x) and x.dtype.is_half and x.size == 8,
    "mma": _mma_fits,
    "signed_shift": lambda _, x, y, z: x == y == z and x.dtype is DType.i32,
    "byte_dot": lambda _, total, x, words, result: (
        x == (DType.u8, (4,)) and total == words == result and total.dtype is DType.i32
    ),
    "bf16_dot": lambda _, total, x, words, result: (
        (x == (DType.bf16, (2,)) and total == result == (DType.f32, words.shape))
        and words.dtype is DType.i32
    ),
    "for": _loop_fits,
    **dict.fromkeys(["load", "store"], _access_fits),
    **dict.fromkeys(["fma", "copysign"], _are_like_floats),
    **dict.fromkeys(["from_index", "to_index"], lambda _, x: x in (_WORD, _LONG)),
    **dict.fromkeys(["if", "is_same_memory", "index.less"], lambda _, x: x == _FLAG),
}

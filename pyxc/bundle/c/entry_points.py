"""The typed C functions of each entry point."""

import re
from collections.abc import Sequence

from pyxc.bundle.names import Namespace
from pyxc.bundle.plan import Plan
from pyxc.bundle.signatures import Signature, Tensor
from pyxc.runtime.modules.signatures import description_of

_C_TYPES = {
    "bool": "bool",
    "float16": "uint16_t",
    "bfloat16": "uint16_t",
    "float32": "float",
    "float64": "double",
    "complex64": "float",
    "complex128": "double",
}
# The keywords of C and C++, the macros that look like names, and the functions' own parameters.
_RESERVED = """alignas alignof and and_eq asm auto bitand bitor bool break case catch char class
    co_await co_return co_yield compl complex concept const const_cast consteval constexpr constinit
    continue decltype default delete do double dynamic_cast else enum explicit export extern false
    float for friend goto if imaginary inline int long mutable namespace new noexcept not not_eq
    nullptr operator or or_eq private protected public register reinterpret_cast requires restrict
    return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof union unsigned using virtual void
    volatile while xor xor_eq errno linux unix stdin stdout stderr session seed error""".split()


def functions_of(plan: Plan, header: str) -> tuple[str, str]:
    """Their declarations and their definitions. They avoid the names that the `header` has."""
    taken = re.findall(rf"\b{plan.name}_\w+", header)
    names = Namespace(each.removeprefix(f"{plan.name}_") for each in taken)
    declarations, definitions = [], ["/* ---- Entry points. ---- */\n"]
    for number, (title, signature) in enumerate(plan.signatures.items()):
        function = f"{plan.name}_{names.add(title, '_shapes')}"
        call, shapes = _functions(plan.name, function, number, signature, [*taken, *_RESERVED])
        comment = "\n   ".join(description_of(signature.entry)).replace("*/", "* /")
        declarations.append(f"/* {comment.replace('/*', '/ *')} */\n{call[0]};\n")
        declarations.append(
            f"/* The shapes of its results. A null one is skipped. */\n{shapes[0]};\n"
        )
        definitions += (f"{head} {{\n  return {body};\n}}\n" for head, body in (call, shapes))
    return "\n".join(declarations), "\n".join(definitions)


def _functions(
    prefix: str, function: str, number: int, signature: Signature, reserved: Sequence[str]
) -> list[tuple[str, str]]:
    """The head and the returned expression of the call, and of the query for its shapes."""
    names = Namespace(reserved)

    def named(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        # In lower case a name is no macro, and a type's name ends in `_t`.
        plain = (re.sub(r"_t$", "_t0", each.name.lower()) for each in tensors)
        return {names.add(x, "_shape", "_capacity"): y for x, y in zip(plain, tensors, strict=True)}

    def shape(name: str, tensor: Tensor, qualifier: str = "") -> list[str]:
        return [f"{qualifier}int64_t {name}_shape[{len(tensor.shape)}]"] if tensor.shape else []

    def shapes(type_: str, tensors: dict[str, Tensor]) -> str:
        return _list(type_, [f"{name}_shape" if x.shape else "NULL" for name, x in tensors.items()])

    arguments, results = named(signature.arguments), named(signature.results)
    error = f"{prefix}_error *error"
    parameters = [
        f"{prefix}_session *session",
        *(
            ", ".join(
                [
                    f"{'const ' * (x.new_offset is None)}{_type(x)} *{name}",
                    *shape(name, x, "const "),
                ]
            )
            for name, x in arguments.items()
        ),
        *(f"{_type(x)} *{name}, size_t {name}_capacity" for name, x in results.items()),
        *["uint64_t seed"] * signature.takes_seed,
        error,
    ]
    passed = [
        f"session, {number}",
        _list("void *", [f"(void *){name}" for name in arguments]),
        shapes("const int64_t *", arguments),
        _list("void *", list(results)),
        _list("size_t", [f"{name}_capacity" for name in results]),
        "seed, error" if signature.takes_seed else "0, error",
    ]
    axes = [
        *(each for name, x in arguments.items() for each in shape(name, x, "const ")),
        *(each for name, x in results.items() for each in shape(name, x)),
        error,
    ]
    queried = [str(number), passed[2], shapes("int64_t *", results), "error"]
    return [
        (_applied(f"{prefix}_status {function}", parameters), _applied(f"{prefix}_call", passed)),
        (
            _applied(f"{prefix}_status {function}_shapes", axes),
            _applied(f"{prefix}_shapes", queried),
        ),
    ]


def _type(tensor: Tensor) -> str:
    return _C_TYPES.get(tensor.dtype, f"{tensor.dtype}_t")


def _list(type_: str, elements: Sequence[str]) -> str:
    return f"({type_}[]){{{', '.join(elements)}}}" if elements else "NULL"


def _applied(function: str, parts: Sequence[str]) -> str:
    return f"{function}(\n    " + ",\n    ".join(parts) + ")"

"""What ATen's schemas say: an op's arguments, and which overloads compute the same thing."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
import torch.ao.quantization.fx._decomposed

from pyxc.errors import IRError
from pyxc.lower import extensions

Overload: TypeAlias = Any

# What PT2E puts into a model. The import above defines them.
quantized_ops: Any = torch.ops.quantized_decomposed
# Those of the ops that pyxc itself lowers. Any other op is a custom one.
NAMESPACES = ("aten", "quantized_decomposed", "pyxc")

# These choose where and how a result is stored, never its value.
_PLACEMENT = frozenset({"layout", "device", "pin_memory", "memory_format", "non_blocking"})


class Argument(NamedTuple):
    name: str
    type: str
    is_keyword: bool
    is_written: bool
    is_out: bool
    has_default: bool
    default: Any
    may_be_symbolic: bool
    affects_value: bool


def is_custom(op: Overload) -> bool:
    return op.namespace not in NAMESPACES


@functools.cache
def arguments(op: Overload) -> tuple[Argument, ...]:
    return tuple(
        Argument(
            name=each.name,
            type=str(each.real_type),
            is_keyword=each.kwarg_only,
            is_written=each.alias_info is not None and each.alias_info.is_write,
            is_out=each.is_out,
            has_default=each.has_default_value(),
            default=_frozen(each.default_value),
            # A custom op's schema calls every integer a size, and its names mean nothing to us.
            may_be_symbolic=_holds_sizes(each.real_type) and not is_custom(op),
            affects_value=is_custom(op) or _affects_value(each),
        )
        for each in op._schema.arguments
    )


def argument_names(op: Overload) -> list[str]:
    return [each.name for each in arguments(op)]


def returns_list(op: Overload) -> bool:
    return [str(each.type) for each in op._schema.returns] == ["List[Tensor]"]


def in_order(op: Overload, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """A value for each of the schema's arguments."""
    return [*args, *(kwargs.get(each.name, each.default) for each in arguments(op)[len(args) :])]


def qualified_name(op: Overload) -> str:
    """Such as `aten::add_`: the name without the overload."""
    return str(op._schema.name)


def result_count(op: Overload) -> int:
    return len(op._schema.returns)


def overload_named(name: str) -> Overload | None:
    """The op for a name such as `aten.add.Tensor`, if there is one."""
    namespace, _, rest = name.partition(".")
    packet, _, overload = rest.partition(".")
    if namespace not in NAMESPACES:
        return extensions.lowered_ops.get(name.removesuffix(".default"))
    found = getattr(
        getattr(getattr(torch.ops, namespace), packet, None), overload or "default", None
    )
    return found if isinstance(found, torch._ops.OpOverload) else None


def text_name(op: Overload) -> str:
    return str(op).removesuffix(".default")


@functools.cache
def family(op: Overload) -> Hashable:
    """A key shared by the overloads that differ only in where they write, or in taking scalars."""
    if is_custom(op):
        return text_name(op)
    name, types = _signature(op)
    return name, tuple(each.replace("number", "Tensor") for each in types)


@functools.cache
def functional_form(op: Overload) -> Overload | None:
    """Functionalizes an op: finds the overload that returns what it writes, as `add` for `add_`.

    It does the same for `out=` forms, such as `add.out`.
    """
    if not any(each.is_written for each in arguments(op)):
        return op
    name, _ = signature = _signature(op)
    for packet_name in (name, f"{name}_functional"):
        packet = getattr(torch.ops.aten, packet_name.removeprefix("aten::"), None)
        for overload in packet.overloads() if packet else ():
            candidate = getattr(packet, overload)
            is_pure = not any(each.is_written for each in arguments(candidate))
            if is_pure and _signature(candidate) == signature:
                return candidate
    return None


def take_arguments(op: Overload, named: dict[str, Any]) -> list[Any]:
    """Removes from `named` the arguments that a lowering takes, in order and with defaults."""
    ordered = []
    for each in arguments(op):
        if each.affects_value:
            if each.name not in named and not each.has_default:
                raise IRError(f"{text_name(op)} needs the argument {each.name}")
            ordered.append(named.pop(each.name, each.default))
    return ordered


def _signature(op: Overload) -> tuple[str, tuple[str, ...]]:
    name = qualified_name(op).removesuffix("_functional")
    if not name.endswith("__"):
        name = name.removesuffix("_")
    return name, tuple(each.type for each in arguments(op) if each.affects_value)


def _affects_value(argument: Any) -> bool:
    is_generator = "Generator" in str(argument.real_type)
    return not (argument.is_out or argument.name in _PLACEMENT or is_generator)


def _holds_sizes(type_: Any) -> bool:
    return type_.kind() == "SymIntType" or any(map(_holds_sizes, type_.containedTypes()))


def _frozen(default: Any) -> Any:
    return tuple(default) if isinstance(default, list) else default


def names_taking_a_device() -> set[str]:
    schemas = torch._C._jit_get_all_schemas()
    chosen = (x for x in schemas if any(each.name == "device" for each in x.arguments))
    return {each.name.removeprefix("aten::") for each in chosen if each.name.startswith("aten::")}

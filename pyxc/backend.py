"""What `torch.compile(backend="pyxc")` finds through the `torch_dynamo_backends` entry point."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pyxc import versions
from pyxc.errors import SettingError


def compile_graph(
    module: Any,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    if mode is not None:
        raise SettingError(f"the pyxc backend has no modes, so leave out mode={mode!r}")
    for name, value in (options or {}).items():
        if name != "freeze" or not isinstance(value, bool):
            raise SettingError(
                f"the pyxc backend's one option is 'freeze', True or False, not {name!r}: {value!r}"
            )
    # Before anything imports the private names that another release may lack.
    versions.require_accepted()
    from pyxc.capture.fx import dynamo

    return dynamo.compile_module(module, example_inputs, bool(options and options["freeze"]))

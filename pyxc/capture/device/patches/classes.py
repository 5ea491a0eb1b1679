"""`torch.Generator` and `torch.Event`, whose C++ constructors know no device written in Python."""

import sys
from types import ModuleType
from typing import Any

import torch

from pyxc.capture.core.state import device_state
from pyxc.capture.core.storage import NAME
from pyxc.capture.device import streams


class Generator(torch._C.Generator):
    """A CPU's generator, which supplies the seed of each call that it is given to."""

    @property
    def device(self) -> Any:  # type: ignore[override]
        return device_state.device

    def clone_state(self) -> "Generator":
        return _with_state(self.get_state())

    def __reduce__(self) -> Any:
        return _with_state, (self.get_state(),)


def _with_state(state: torch.Tensor) -> Generator:
    generator = Generator()
    generator.set_state(state)
    return generator


def install() -> None:
    _divert("Generator", "cpu", Generator)
    _divert("Event", NAME, streams.Event)


def _divert(name: str, default: str, kind: type) -> None:
    """Puts a class in the place of `torch.NAME`, which makes a `kind` for the device."""
    original = getattr(torch, name)

    class Diverting(type(original)):  # type: ignore[misc]
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            if cls is not stand_in:
                return super().__call__(*args, **kwargs)
            device = args[0] if args else kwargs.get("device")
            if torch.device(default if device is None else device).type != NAME:
                return original(*args, **kwargs)
            return kind(*args[1:], **{key: x for key, x in kwargs.items() if key != "device"})

        def __instancecheck__(cls, value: object) -> bool:
            is_ours = cls is stand_in and isinstance(value, original | kind)
            return is_ours or bool(super().__instancecheck__(value))

    stand_in = Diverting(name, (original,), {"__module__": "torch", "__doc__": original.__doc__})
    setattr(torch, name, stand_in)
    _rebind(original, stand_in)


def _rebind(original: type, stand_in: type) -> None:
    """Reaches the modules that said `from torch import NAME` before the device was registered."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] != "torch" and issubclass(type(module), ModuleType):
            # `vars` would load a lazy module.
            names = object.__getattribute__(module, "__dict__")
            names.update({key: stand_in for key, x in list(names.items()) if x is original})

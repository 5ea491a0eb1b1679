"""pyxc's own errors. Misuse of an op raises what PyTorch raises instead."""


class PyxcError(Exception):
    """The base of every error that pyxc itself raises. Its subclasses are not public.

    A bad setting is also a `ValueError`. A bad argument of an exported module is also a `TypeError`
    and a `ValueError`, and a GPU's full memory is also a `MemoryError`. Misuse of an op raises what
    PyTorch raises instead.
    """


class SettingError(PyxcError, ValueError):
    """A setting or an argument of the public API has a value that is not accepted."""


class IRError(PyxcError):
    """A graph, or one node of it, breaks a rule of the IR."""


class Unsupported(PyxcError):
    """pyxc cannot compile this call."""


class CompileError(PyxcError):
    """IREE failed to compile a graph."""


class CompileKilled(CompileError):
    """A compile's process was killed, as for want of memory, so a later try may succeed."""


class ExtensionError(PyxcError, ValueError):
    """`pyxc.extend` was given something that it cannot register."""


class JitError(PyxcError):
    """A function does something that `pyxc.jit` could not do again without running it."""


class ExportError(PyxcError):
    """A model could not be exported."""


class ModuleError(PyxcError):
    """A folder is not an exported module, or it cannot be used here."""


class BundleError(PyxcError):
    """A module could not be bundled."""


class ArgumentError(PyxcError, TypeError, ValueError):
    """An exported module was called with arguments that it does not take."""


class DeviceError(PyxcError):
    """A GPU or its driver is missing, or lacks what pyxc needs."""


class OutOfDeviceMemory(DeviceError, MemoryError):
    """The GPU's memory is full."""

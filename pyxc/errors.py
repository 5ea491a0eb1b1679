"""pyxc's own errors. Misuse of an op raises what PyTorch raises instead."""


class PyxcError(Exception):
    """The base of every error that pyxc itself raises."""


class SettingError(PyxcError, ValueError):
    """A setting or an argument of the public API has a value that is not accepted."""


class IRError(PyxcError):
    """A graph, or one node of it, breaks a rule of the IR."""


class Unsupported(PyxcError):
    """pyxc cannot compile this call."""


class CompileError(PyxcError):
    """IREE failed to compile a graph."""

"""Support for other libraries. Each module imports the library that it serves."""

import importlib
import warnings

import wrapt


def watch_imports() -> None:
    """PyTorch calls this as it is imported, through the entry point `torch.backends`."""
    wrapt.register_post_import_hook(_join_lightning, "lightning")


def _join_lightning(_: object) -> None:
    try:
        importlib.import_module("pyxc.integrations.lightning")
    except (AttributeError, ImportError) as error:
        # A program that never uses pyxc must not fail for it.
        warnings.warn(f"pyxc does not work with this release of Lightning: {error}", stacklevel=1)

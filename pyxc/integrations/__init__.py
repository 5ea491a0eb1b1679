"""Support for other libraries. Each module imports the library that it serves."""

import importlib
import warnings


def join_lightning(_: object) -> None:
    """The device has this called once Lightning is imported."""
    try:
        importlib.import_module("pyxc.integrations.lightning")
    except (AttributeError, ImportError) as error:
        # A program that does not use the two together must not fail for it.
        warnings.warn(f"pyxc does not work with this release of Lightning: {error}", stacklevel=1)

"""Support for other libraries. Each module imports the library that it serves."""

import contextlib
import importlib
import warnings


def watch_imports() -> None:
    """PyTorch calls this as it is imported, through the entry point `torch.backends`."""
    # A slim install has no wrapt, and an error here would fail `import torch`.
    with contextlib.suppress(ImportError):
        import wrapt

        wrapt.register_post_import_hook(_join_lightning, "lightning")


def _join_lightning(_: object) -> None:
    try:
        importlib.import_module("pyxc.integrations.lightning")
    except (AttributeError, ImportError) as error:
        # A program that never uses pyxc must not fail for it.
        warnings.warn(f"pyxc does not work with this release of Lightning: {error}", stacklevel=1)

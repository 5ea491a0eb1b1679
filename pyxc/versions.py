"""The releases of PyTorch and IREE that pyxc works with. It leans on private parts of both."""

import functools
import importlib.metadata

from pyxc.errors import PyxcError

# The first of each is the one to recommend.
ACCEPTED = {
    "torch": ("2.13", "2.14", "2.12", "2.11"),
    "iree-base-compiler": ("3.14",),
    "iree-base-runtime": ("3.14",),
}


def installed(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def complaint(package: str) -> str | None:
    version, accepted = installed(package), ACCEPTED[package]
    if version and ".".join(version.split(".")[:2]) in accepted:
        return None
    found = f"{version} is installed" if version else "it is not installed"
    return (
        f"pyxc needs {package} {' or '.join(sorted(accepted))}, but {found}; "
        f"run: pip install '{package}=={accepted[0]}.*'"
    )


@functools.cache
def require_accepted() -> None:
    if complaints := list(filter(None, map(complaint, ACCEPTED))):
        raise PyxcError("\n".join(complaints))


def is_slim() -> bool:
    """Whether this is an app's install, which only runs exported modules."""
    return not (installed("torch") or installed("iree-base-compiler"))

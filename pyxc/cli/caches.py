"""`pyxc cache`."""

from pyxc import versions
from pyxc.errors import PyxcError
from pyxc.runtime import cache
from pyxc.settings import config


def info() -> int:
    """Shows where the cache is, and how full."""
    _require_a_cache()
    print(f"Folder: {config.cache_dir}")
    print(f"Holds:  {_contents()}")
    print(f"Limit:  {config.cache_megabytes:g} MB")
    return 0


def clear() -> int:
    """Deletes the compiled programs and the saved reproducers."""
    _require_a_cache()
    contents = _contents()
    cache.shrink_to(0)
    print(f"Deleted {contents} from {config.cache_dir}")
    return 0


def _require_a_cache() -> None:
    if not versions.installed("iree-base-compiler"):
        raise PyxcError("this install has no compiler, and so no compile cache")


def _contents() -> str:
    entries = cache.entries()
    megabytes = sum(entry.size for entry in entries) / 2**20
    return f"{len(entries)} {'file' if len(entries) == 1 else 'files'}, {megabytes:.1f} MB"

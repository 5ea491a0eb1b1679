"""`pyxc cache`."""

from pyxc.runtime import cache
from pyxc.settings import config


def info() -> int:
    """Shows where the cache is, and how full."""
    print(f"Folder: {config.cache_dir}")
    print(f"Holds:  {_contents()}")
    print(f"Limit:  {config.cache_megabytes:g} MB")
    return 0


def clear() -> int:
    """Deletes the compiled programs and the saved reproducers."""
    contents = _contents()
    cache.shrink_to(0)
    print(f"Deleted {contents} from {config.cache_dir}")
    return 0


def _contents() -> str:
    entries = cache.entries()
    megabytes = sum(entry.size for entry in entries) / 2**20
    return f"{len(entries)} {'file' if len(entries) == 1 else 'files'}, {megabytes:.1f} MB"

"""Eviction for a plain dict that is used as a bounded cache.

A dict keeps insertion order, so its first key is the oldest. A caller gets least-recently-used
order by popping and reinserting a key at each hit; hot paths skip that, and evict first in, first
out.
"""

from typing import Any


def make_room(cache: dict[Any, Any], capacity: int) -> None:
    """Evicts the oldest entry if the cache is full. Call it before inserting a new key."""
    if len(cache) >= capacity:
        # A weak reference's callback may remove the key between these two calls.
        cache.pop(next(iter(cache)), None)

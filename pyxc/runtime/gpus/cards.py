"""Finding the GPU to run on."""

import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from pyxc.errors import DeviceError
from pyxc.runtime.bindings import rt
from pyxc.settings import config


class Card(NamedTuple):
    """A GPU. Unless the user names one, a card with the highest `merit` is chosen."""

    name: str
    features: frozenset[str]
    merit: int = 1
    # The most bytes that a kernel can address in one buffer.
    largest_buffer: int = 2**63
    # What the user should be told before running on it.
    caveat: str | None = None
    # In bytes.
    memory: int = 1 << 30


class Api(NamedTuple):
    """A GPU API, such as CUDA. `describe` takes IREE's driver and its entry for a device."""

    driver: str
    remedy: str
    describe: Callable[[Any, dict[str, Any]], Card]
    # Makes the calling thread able to use the device.
    enter: Callable[[dict[str, Any]], None] = lambda _: None
    # Runs before IREE looks for the driver.
    prepare: Callable[[], None] = lambda: None


class Choice(NamedTuple):
    card: Card
    driver: Any
    entry: dict[str, Any]


@functools.cache
def chosen(api: Api) -> Choice:
    """The card that `config.gpu` selects. The setting is read only once."""
    api.prepare()
    try:
        driver = rt.create_hal_driver(api.driver)
        entries = driver.query_available_devices()
    except (IndexError, RuntimeError, ValueError) as error:
        reason = str(error).splitlines()[0].split("; ", 1)[-1]
        raise DeviceError(f"there is no {api.driver} driver ({reason}); {api.remedy}") from None
    if not entries:
        raise DeviceError(f"the {api.driver} driver finds no device; {api.remedy}")
    found = [Choice(api.describe(driver, entry), driver, entry) for entry in entries]
    return found[pick([each.card for each in found], config.gpu)]


def pick(cards: list[Card], wanted: str | None) -> int:
    if wanted is None:
        merit = max(card.merit for card in cards)
        best = [number for number, card in enumerate(cards) if card.merit == merit]
        # `torchrun` numbers a machine's processes. If they outnumber the cards, they share them.
        rank = os.environ.get("LOCAL_RANK", "")
        return best[int(rank) % len(best) if rank.isdecimal() else 0]
    for number, card in enumerate(cards):
        if wanted == str(number) if wanted.isdigit() else wanted.lower() in card.name.lower():
            return number
    listing = "; ".join(f"{number}: {card.name}" for number, card in enumerate(cards))
    raise DeviceError(f"PYXC_GPU is {wanted!r}, but the devices are {listing}")

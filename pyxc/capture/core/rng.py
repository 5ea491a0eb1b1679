"""The device's RNG state: a seed, and an offset that counts the calls that have used it."""

import hashlib
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from pyxc.capture.core.state import device_state
from pyxc.lower.aten.schemas import Overload
from pyxc.support import interrupts

_STATE = struct.Struct("<qq")


def manual_seed(seed: int) -> None:
    device_state.rng_seed, device_state.rng_offset = (int(seed) + 2**63) % 2**64 - 2**63, 0


def initial_seed() -> int:
    return device_state.rng_seed % 2**64


def get_state() -> torch.Tensor:
    return torch.tensor(
        list(_STATE.pack(device_state.rng_seed, device_state.rng_offset)),
        dtype=torch.uint8,
        device="cpu",
    )


def set_state(state: torch.Tensor) -> None:
    if state.dtype is not torch.uint8 or state.shape != (_STATE.size,):
        raise RuntimeError(f"the pyxc device's random state must be {_STATE.size} uint8 values")
    device_state.rng_seed, device_state.rng_offset = _STATE.unpack(bytes(state.tolist()))


def counter() -> tuple[int, int]:
    return device_state.rng_seed, device_state.rng_offset


def skip(calls: int) -> None:
    device_state.rng_offset += calls


def next_counter(values: Sequence[Any]) -> tuple[int, int]:
    """The seed and offset for one call. A CPU generator among its arguments supplies the seed."""
    for value in values:
        if isinstance(value, torch.Generator):
            return int(torch.randint(2**63 - 1, (), generator=value, device="cpu")), 0
    device_state.rng_offset += 1
    return device_state.rng_seed, device_state.rng_offset - 1


@interrupts.contextmanager
def seeding_the_cpu(op: Overload) -> Iterator[None]:
    """Seeds the CPU's generator from the device's RNG, for a random op that falls back."""
    if torch.Tag.nondeterministic_seeded not in op.tags:
        yield
        return
    saved = torch.default_generator.get_state()
    mixed = hashlib.sha256(_STATE.pack(*next_counter(()))).digest()
    try:
        torch.default_generator.manual_seed(int.from_bytes(mixed[:8]))
        yield
    finally:
        torch.default_generator.set_state(saved)

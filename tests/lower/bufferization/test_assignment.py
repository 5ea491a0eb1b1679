"""Buffer assignment lets no two live values share memory, and no wave holds a hazard."""

import itertools
import random
from typing import NamedTuple

import pytest

from pyxc.ir.dims import resolve
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.types import TensorType
from pyxc.lower.bufferization.assignment import ALIGNMENT, assign_buffers, bytes_of, in_waves
from tests.ir.random_graphs import N


class Command(NamedTuple):
    reads: list
    writes: list


def vector(size):
    return Value(TensorType(DType.f32, (size,)))


def random_commands(seed, given):
    draw, values, commands = random.Random(seed), [given], []
    for _ in range(60):
        reads = draw.choices(values[-8:] + values[:3], k=draw.randint(0, 3))
        sizes = draw.choices([0, 1, 16, 17, 100, 900, N, 3 * N + 1], k=draw.randint(1, 2))
        writes = reads[:1] if reads and draw.random() < 0.2 else list(map(vector, sizes))
        commands.append(Command(reads, writes))
        values += writes
    return commands


@pytest.mark.parametrize("seed", range(20))
def test_random_commands(seed):
    commands, sizes = random_commands(seed, given := vector(5)), {"n": 1 + 7 * seed}
    waves = in_waves(commands)
    offsets, size = assign_buffers(waves, {given})
    assert list(itertools.chain(*waves)) == commands
    lives = {}
    for at, wave in enumerate(waves):
        for first, second in itertools.permutations(wave, 2):
            assert set(first.writes).isdisjoint(second.reads + second.writes)
        for value in (x for each in wave for x in each.reads + each.writes if x is not given):
            lives[value] = range(lives[value].start if value in lives else at, at + 1)
    starts = {value: resolve(offset, sizes) for value, offset in offsets.items()}
    spans = {x: range(at, at + resolve(bytes_of(x), sizes)) for x, at in starts.items()}
    assert spans.keys() == lives.keys()
    assert all(x.start % ALIGNMENT == 0 and x.stop <= resolve(size, sizes) for x in spans.values())

    def overlap(first, second):
        return max(first.start, second.start) < min(first.stop, second.stop)

    for x, y in itertools.combinations(lives, 2):
        assert not (overlap(lives[x], lives[y]) and overlap(spans[x], spans[y]))


@pytest.mark.parametrize("size", [256, 16 * N])
def test_a_chain_needs_two_buffers(size):
    values = [vector(size) for _ in range(9)]
    commands = [Command([x], [y]) for x, y in itertools.pairwise(values)]
    assert assign_buffers(in_waves(commands), values[:1]).size == 2 * 4 * size

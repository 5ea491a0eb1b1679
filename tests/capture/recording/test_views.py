import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import pyxc
from tests.helpers import CPU, assert_matches_cpu, assert_same, count, randn

VIEWS = [
    lambda x, n: x.transpose(0, -1),
    lambda x, n: x[n % 2 :: 1 + n % 3] if x.dim() else x,
    lambda x, n: x[..., : 1 + n % 4] if x.dim() else x,
    lambda x, n: x.select(-1, n % x.shape[-1]) if x.dim() and x.numel() else x,
    lambda x, n: x.unsqueeze(n % (x.dim() + 1)),
    lambda x, n: x.diagonal(n % 2) if x.dim() > 1 else x,
    lambda x, n: x.reshape(-1),
    lambda x, n: x.expand(2, *x.shape),
    lambda x, n: x.unfold(0, 2, 1 + n % 3) if x.dim() and len(x) > 1 else x,
    lambda x, n: x * 2,
    lambda x, n: x.clone(),
]
WRITES = [
    lambda x, n: x.add_(n),
    lambda x, n: x.fill_(n),
    lambda x, n: x.copy_(torch.arange(x.numel()).view(x.shape)),
    lambda x, n: x.copy_(x.flatten().flip(0).view(x.shape)),
]
STEPS = st.lists(
    st.tuples(st.integers(0, len(VIEWS) + len(WRITES)), st.integers(0, 99), st.integers(0, 11)),
    min_size=4,
    max_size=14,
)


def overlaps_itself(x):
    places = torch.arange(x.untyped_storage().nbytes()).as_strided(x.shape, x.stride())
    return len(places.unique()) < x.numel()


def play(steps, device):
    tensors = [torch.arange(60.0).view(3, 4, 5).to(device), randn(5, 7).t().to(device) * 1]
    for action, which, n in steps:
        x = tensors[-1 - which % len(tensors)]
        if action < len(VIEWS):
            tensors.append(VIEWS[action](x, n))
        elif action == len(VIEWS) + len(WRITES):
            pyxc.sync()
        elif not overlaps_itself(x):
            WRITES[action - len(VIEWS)](x, n)
    return tensors


def geometry(tensors):
    memories = [each.untyped_storage() for each in tensors]
    return [
        (x.shape, x.stride(), x.storage_offset(), [x.untyped_storage() is m for m in memories])
        for x in tensors
    ]


@pytest.mark.parametrize("mode", ["dev", "auto"])
def test_random_views_and_writes_agree_with_the_cpu(mode, request):
    dev = request.getfixturevalue(mode)

    @given(STEPS)
    @settings(max_examples=150)
    def agree(steps):
        got, want = play(steps, dev), play(steps, CPU)
        assert geometry(got) == geometry(want)
        assert_same([x + 0 for x in got], want)
        assert_same(got, want)

    agree()


@pytest.mark.slow
def test_random_views_and_writes_agree_when_compiled(compiled):
    generator = torch.Generator().manual_seed(0)
    scripts = torch.randint(len(VIEWS) + len(WRITES), (12, 12, 3), generator=generator).tolist()
    got = [[x + 0 for x in play(steps, compiled)] for steps in scripts]
    assert_same(got, [play(steps, CPU) for steps in scripts])


def test_making_a_view_records_nothing(dev):
    x = randn(4, 6).to(dev)
    views = [x.t(), x[1:, ::2], x.view(2, 12), x.expand(3, 4, 6)]
    assert all(view.untyped_storage().data_ptr() == x.data_ptr() for view in views)
    assert "aten." not in pyxc.dump(*views, stage="recorded")


WRITES_TO_PART = {
    "box": lambda x: x[1:3, 2:4].fill_(-1),
    "strided": lambda x: x[:, ::4].mul_(2),
    "indexed": lambda x: x.index_put_([torch.tensor([0, 2])], torch.tensor(5.0)),
    "added": lambda x: x.index_put_([torch.tensor([1, 1])], x[3].clone(), accumulate=True),
    "twice": lambda x: (x[0].zero_(), x[:, 1].fill_(3)),
    "cancelling": lambda x: x.t().t().mul_(1).view(-1)[5:9].zero_(),
}


def test_a_write_changes_no_tensor_that_does_not_alias_it(compiled):
    def program(device):
        results = []
        for write in WRITES_TO_PART.values():
            original = randn(4, 6).to(device)
            copy, snapshot = original.clone(), original.clone()
            write(copy)
            results += [original, copy, snapshot]
        return results

    assert_matches_cpu(program, compiled)


def test_a_write_to_a_constant_does_not_reach_the_next_run(compiled):
    for at in (1, 2, 3, 4):
        x = torch.zeros(6, device=compiled)
        x[at] = 1
        assert x.tolist() == [float(place == at) for place in range(6)]


def test_results_that_are_equal_stay_separate(compiled):
    x = randn(4).to(compiled)
    same, twin, again = x * 1, x + 2, x + 2
    pyxc.sync()
    same[0], twin[1] = 7, 8
    assert_same([x, again], [randn(4), randn(4) + 2])
    assert (same[0].item(), twin[1].item()) == (7, 8)


def test_a_moving_offset_becomes_an_input(compiled):
    def program(device):
        signal = randn(2, 16).to(device)
        sums = []
        for at in (2, 7, 0, 12, 5, 9):
            signal[:, at : at + 4] *= 2
            sums.append(signal[:, at : at + 3 : 2].sum(1).cpu())
        return signal, sums

    assert_matches_cpu(program, compiled)
    assert count("compiles") == 2


def test_tensors_packed_in_a_flat_buffer_are_one_chain_of_writes(dev):
    parts = [randn(3), randn(4, 6), randn(9), randn(2, 6)]
    flat = torch.zeros(48).to(dev)
    for place, part in zip(flat.split([each.numel() for each in parts]), parts, strict=True):
        place.view(part.shape).copy_(part.to(dev) * 2)
    text = pyxc.dump(flat)
    assert text.count("write_box") == len(parts)
    assert not any("reshape" in line and "f32[48]" in line for line in text.splitlines())
    assert flat.tolist() == torch.cat([each.flatten() * 2 for each in parts]).tolist()


def test_a_long_lived_view_keeps_no_history(dev):
    window = torch.zeros(2, 4, device=dev).view(8)[3:6]
    texts = []
    for _ in range(4):
        window += 1
        texts.append(pyxc.dump(window, stage="recorded"))
        pyxc.sync()
    assert texts[1] == texts[3]
    assert window.tolist() == [4, 4, 4]


def test_resizing_keeps_contents_and_aliases(dev):
    x = torch.arange(4.0, device=dev)
    alias = x[2:]
    x.resize_(2, 3)[1, 0] = 9
    assert x.flatten()[:4].tolist() == [0, 1, 2, 9]
    assert alias.tolist() == [2, 9]


@pytest.mark.usefixtures("allow_fallback")
def test_views_that_reinterpret_bytes(dev):
    def program(device):
        x = randn(3, 2).to(device) * 2
        bits, number = x.view(torch.int32), torch.view_as_complex(x)
        bits[0] += 1
        return bits + 0, x * 1, number.conj() * 2, number.conj().imag.clone(), x.view(torch.uint8)

    assert_matches_cpu(program, dev)


@pytest.mark.usefixtures("allow_fallback")
def test_negated_views(dev):
    def program(device):
        negated = torch._neg_view(randn(3).to(device) * 2)
        copied = torch.empty(3, device=device).copy_(negated)
        return negated.clone(), negated + 1, copied, negated.resolve_neg(), negated.neg_().cpu()

    assert_matches_cpu(program, dev)


def test_assigning_data_under_dynamo_keeps_the_alias(dev):
    def assign(x, y):
        x.data = y

    x, y = torch.zeros(2, device=dev), torch.ones(2, device=dev)
    torch.compile(assign, backend="eager")(x, y)
    y.add_(1)
    assert x.tolist() == [2, 2]

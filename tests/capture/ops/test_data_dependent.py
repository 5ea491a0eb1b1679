import pytest
import torch

import pyxc
from tests.helpers import CPU, NAN, assert_same, count, moved, randint, randn
from tests.lower.aten.cases import EMPTY, IMAGES, INTS, MASK, X, grad


def assign(x, mask, values):
    x[:, mask] = values
    return x


EVERYTHING = {"return_inverse": True, "return_counts": True}
COUNTS = torch.tensor([2, 0, 3, 3, 1])

# A function and its arguments, after the number of sizes that it has to read.
CASES = {
    "nonzero": (1, torch.nonzero, torch.tensor([[0.0, NAN], [-0.0, 2]])),
    "nonzero of 0-d": (1, torch.nonzero, torch.tensor(3)),
    "nonzero of nothing": (0, torch.nonzero, EMPTY),
    "masked_select": (1, *grad(torch.masked_select, X, MASK[0])),
    "a mask": (2, *grad(lambda x, m: x[m], X, MASK)),
    "an empty choice": (1, lambda x: x[x > 99], X),
    "a mask beside an index": (1, lambda x, m: x[[1], :, m], IMAGES, randn(7, 6) > 0),
    "a mask from the host": (0, lambda x: x[MASK], X),
    "assigning": (1, assign, X, COUNTS > 2, randn(3, 2)),
    "assigning one value": (0, assign, X, COUNTS > 2, torch.tensor(1.0)),
    "unique": (1, lambda n: n.unique(**EVERYTHING), INTS),
    "unique NaNs": (1, lambda x: x.unique(return_counts=True), torch.tensor([1, NAN, 1, NAN])),
    "unique rows": (1, lambda n: n.unique(dim=1, **EVERYTHING), randint(2, 3, 20)),
    "runs": (1, lambda m: m.unique_consecutive(**EVERYTHING), MASK),
    "runs of rows": (1, lambda n: n.unique_consecutive(dim=0, **EVERYTHING), randint(2, 20, 2)),
    "repeats": (1, lambda x, n: x.repeat_interleave(n, 1), X, COUNTS),
    "bincount": (1, lambda n, w: n.bincount(w, minlength=2), COUNTS, X[0].half()),
    "equal": (1, torch.equal, X, X),
}


@pytest.mark.parametrize("name", CASES)
def test_only_the_size_is_read(name, dev):
    reads, function, *arguments = CASES[name]
    results = function(*moved(arguments, dev))
    assert count("host_reads") == reads
    assert_same(results, function(*moved(arguments, CPU)))


@pytest.mark.slow
def test_iree_matches_the_cpu(compiled):
    for name in ("a mask", "unique rows", "repeats"):
        _, function, *arguments = CASES[name]
        assert_same(function(*moved(arguments, compiled)), function(*moved(arguments, CPU)), name)


@pytest.mark.parametrize(
    ("error", "function"),
    [
        (IndexError, lambda n: n[n[1:] > 0]),
        (RuntimeError, lambda n: n.index_put_([n > 2], n[:3].clone())),
        (RuntimeError, lambda n: n.masked_select(n)),
        (RuntimeError, lambda n: (n - 1).bincount()),
        (RuntimeError, lambda n: n.float().bincount()),
        (RuntimeError, lambda n: torch.repeat_interleave(n - 1)),
        (RuntimeError, lambda n: torch.repeat_interleave(n, output_size=4)),
        (RuntimeError, lambda n: n.masked_scatter(n > 0, n[:2])),
        (RuntimeError, lambda n: torch.segment_reduce(n.float(), "sum", lengths=n[:2])),
        (RuntimeError, lambda n: (n - 1.0).multinomial(1)),
        (RuntimeError, lambda n: (1 / n).histc()),
        (IndexError, lambda n: n.unique(dim=1)),
        (IndexError, lambda n: n.take(n * -2)),
        (IndexError, lambda n: n.index_add(0, n * 2, n)),
    ],
)
def test_bad_data_raises_what_the_cpu_raises(error, function, dev):
    def run(device):
        function(COUNTS.to(device, copy=True))
        pyxc.sync(wait=True)

    for device in (CPU, dev):
        with pytest.raises(error):
            run(device)

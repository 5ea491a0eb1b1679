"""Layers refuse bad data with the exception that the CPU raises."""

import pytest
import torch
from torch.nn import functional as F

from tests.helpers import CPU, moved, randn

TABLE = randn(3, 4)
CALLS = {
    "probability": (F.binary_cross_entropy, [0.5, 1.5], [0.0, 1.0]),
    "target probability": (F.binary_cross_entropy, [0.5, 0.5], [0.0, -1.0]),
    "class": (F.multi_margin_loss, [[0.5, 0.5]], [2]),
    "label": (F.multilabel_margin_loss, [0.5, 0.5], [2, -1]),
    "unpooled place": (lambda x, at: F.max_unpool1d(x, at, 2), [[1.0]], [[2]]),
    "id in a bag": (F.embedding_bag, [0, 3], TABLE, [0]),
    "first offset": (F.embedding_bag, [0, 1], TABLE, [1]),
    "last offset": (F.embedding_bag, [0, 1], TABLE, [0, 3]),
    "renormalized row": (lambda w, i: torch.embedding_renorm_(w, i, 1.0, 2.0), TABLE, [3]),
}


@pytest.mark.parametrize("name", CALLS)
def test_bad_data_raises_what_the_cpu_raises(name, dev):
    function, *data = CALLS[name]
    tensors = [torch.as_tensor(each) for each in data]
    with pytest.raises((RuntimeError, IndexError)) as on_cpu:
        function(*moved(tensors, CPU))
    with pytest.raises(on_cpu.type):
        function(*moved(tensors, dev)).cpu()

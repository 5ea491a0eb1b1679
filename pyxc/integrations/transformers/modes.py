"""The settings that a model is exported under."""

import contextlib
import os
from collections.abc import Iterator
from unittest import mock

import torch
from transformers import PreTrainedModel


@contextlib.contextmanager
def for_inference(model: PreTrainedModel) -> Iterator[None]:
    """Afterwards the model is as it was."""
    with contextlib.ExitStack() as stack:
        for module in model.modules():
            stack.callback(setattr, module, "training", module.training)
        model.eval()
        # Otherwise the cache is copied for each query head that shares it.
        stack.enter_context(mock.patch.dict(os.environ, TRANSFORMERS_SDPA_FORCE_GQA="1"))
        stack.enter_context(torch.no_grad())
        yield

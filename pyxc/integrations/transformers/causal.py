"""A causal language model as a module that keeps its own cache."""

import torch
from torch import Tensor, nn
from transformers import DynamicCache, PreTrainedModel

from pyxc.integrations.transformers.caches import KeyValueCache


class CausalModel(nn.Module):
    def __init__(self, model: PreTrainedModel, context: int) -> None:
        super().__init__()
        self.model, sample = model, DynamicCache(config=model.config)
        model(torch.arange(2)[None], past_key_values=sample, use_cache=True)
        self.cache = KeyValueCache(sample, context)

    def forward(self, ids: Tensor) -> Tensor:
        """Appends `ids` to the text, and scores each token that could come next."""
        cache = self.cache.appending(ids.shape[1])
        logits: Tensor = self.model(
            ids, past_key_values=cache, use_cache=True, logits_to_keep=1
        ).logits
        return logits[0, -1]

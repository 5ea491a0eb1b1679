"""A causal language model as a module that keeps its own cache."""

from torch import Tensor, nn
from transformers import DynamicCache, PreTrainedModel

from pyxc.integrations.transformers import trials
from pyxc.integrations.transformers.caches import KeyValueCache, require_only_attention
from pyxc.integrations.transformers.models import EntryPoint, next_logits


class CausalModel(nn.Module):
    def __init__(self, model: PreTrainedModel, context: int) -> None:
        super().__init__()
        self.model, own = model, DynamicCache(config=model.config)
        require_only_attention(own)
        steps = trials.steps_of(trials.some_tokens(model, context))

        def with_its_own(cache: DynamicCache | None = None) -> list[Tensor]:
            cache = DynamicCache(config=model.config) if cache is None else cache
            return [next_logits(model, cache, input_ids=ids) for ids in steps]

        wanted = with_its_own(own)
        self.cache = KeyValueCache(own, context)
        trials.reach_the_end(self, self.cache)
        trials.require_same(list(map(self, steps)), wanted, with_its_own, model.dtype)
        self.cache.clear()

    def entry_points(self) -> dict[str, EntryPoint]:
        context = self.cache.capacity
        return {
            "forward": EntryPoint(self, trials.some_tokens(self.model, context), "tokens", context)
        }

    def forward(self, ids: Tensor) -> Tensor:
        return next_logits(self.model, self.cache.appending(ids.shape[1]), input_ids=ids)

"""An encoder-decoder as a module that keeps the caches of self-attention and cross-attention."""

import torch
from torch import Tensor, nn
from transformers import DynamicCache, EncoderDecoderCache, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput

from pyxc.integrations.transformers import sources, trials
from pyxc.integrations.transformers.caches import KeyValueCache
from pyxc.integrations.transformers.models import EntryPoint, next_logits


class EncoderDecoder(nn.Module):
    def __init__(self, model: PreTrainedModel, context: int) -> None:
        super().__init__()
        self.model, self.source = model, sources.source_of(model, context)
        with trials.explaining(f"a context of {context} tokens is beyond the encoder's positions"):
            _, longest, self._width = self._encoded(self.source.example(self.source.longest)).shape
        source, own = self.source.example(), _growing_cache()
        steps = trials.steps_of(trials.some_tokens(model, context))

        def with_its_own(cache: EncoderDecoderCache | None = None) -> list[Tensor]:
            encoded, cache = self._encoded(source), _growing_cache() if cache is None else cache
            return [self._logits(ids, encoded, cache) for ids in steps]

        wanted = with_its_own(own)
        self.cache = KeyValueCache(own.self_attention_cache, context)
        self.cross_cache = KeyValueCache(own.cross_attention_cache, longest)
        self.encode(source)
        trials.reach_the_end(self.decode, self.cache)
        trials.require_same(list(map(self.decode, steps)), wanted, with_its_own, model.dtype)
        self.cache.clear()
        self.cross_cache.clear()

    def entry_points(self) -> dict[str, EntryPoint]:
        source, context = self.source, self.cache.capacity
        ids = trials.some_tokens(self.model, context)
        return {
            "encode": EntryPoint(self.encode, source.example(), source.axis, source.longest),
            "decode": EntryPoint(self.decode, ids, "tokens", context),
        }

    def encode(self, source: Tensor) -> None:
        # Only a step of the decoder makes its keys and values. The rest of that is dead code.
        scratch = _growing_cache()
        self._logits(torch.zeros(1, 1, dtype=torch.int64), self._encoded(source), scratch)
        self.cross_cache.assign(scratch.cross_attention_cache)
        self.cache.clear()

    def decode(self, ids: Tensor) -> Tensor:
        cross = self.cross_cache
        torch._assert_async(cross.position > 0, "decode has no source; call encode first")
        cache = EncoderDecoderCache(self.cache.appending(ids.shape[1]), cross.whole())
        # With its cache full, the decoder needs only the shape. NaN shows any other use.
        encoded = torch.full((1, cross.capacity, self._width), torch.nan, dtype=self.model.dtype)
        return self._logits(ids, encoded, cache, cross.is_filled()[None])

    def _encoded(self, source: Tensor) -> Tensor:
        hidden: Tensor = self.model.get_encoder()(self.source(source))[0]
        return hidden

    def _logits(
        self, ids: Tensor, encoded: Tensor, cache: EncoderDecoderCache, mask: Tensor | None = None
    ) -> Tensor:
        outputs = BaseModelOutput(last_hidden_state=encoded)
        return next_logits(
            self.model, cache, decoder_input_ids=ids, encoder_outputs=outputs, attention_mask=mask
        )


def _growing_cache() -> EncoderDecoderCache:
    return EncoderDecoderCache(DynamicCache(), DynamicCache())

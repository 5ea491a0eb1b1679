"""Runs a Hugging Face model of Llama's architecture in llama.cpp, on token numbers."""

import ctypes
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
import torch
from torch import nn

# It would print hundreds of lines for each model.
_QUIET = llama_cpp.llama_log_callback(lambda *_: None)


def write_gguf(model: nn.Module, kind: str, path: Path) -> None:
    """Every matrix gets the type `kind`, such as `Q4_0`. The file has no vocabulary."""
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # It rotates neighbouring pairs, where Hugging Face pairs the two halves of a head.
            weight = (
                weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
            )
        type_ = gguf.GGMLQuantizationType[kind if weight.ndim == 2 else "F32"]
        data = gguf.quantize(weight.detach().to(torch.float32).numpy(), type_)
        writer.add_tensor(names.get_name(name, [".weight"]), data, raw_dtype=type_)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class LlamaCpp:
    """It has llama.cpp's default settings, but for the context and the number of threads."""

    def __init__(self, path: Path, context: int, threads: int) -> None:
        llama_cpp.llama_log_set(_QUIET, None)
        llama_cpp.llama_backend_init()
        defaults = llama_cpp.llama_model_default_params()
        self._model = llama_cpp.llama_model_load_from_file(bytes(path), defaults)
        options = llama_cpp.llama_context_default_params()
        options.n_ctx, options.n_threads, options.n_threads_batch = context, threads, threads
        self._context = llama_cpp.llama_init_from_model(self._model, options)
        self._count = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(self._model))

    def reset(self) -> None:
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self._context), False)

    def call(self, _: str, ids: np.ndarray) -> list[np.ndarray]:
        tokens = (ctypes.c_int32 * ids.size)(*ids.ravel().tolist())
        if llama_cpp.llama_decode(self._context, llama_cpp.llama_batch_get_one(tokens, ids.size)):
            raise RuntimeError("llama.cpp could not decode")
        logits = llama_cpp.llama_get_logits_ith(self._context, -1)
        return [np.ctypeslib.as_array(logits, (self._count,)).copy()]

    def close(self) -> None:
        llama_cpp.llama_free(self._context)
        llama_cpp.llama_model_free(self._model)

"""What an encoder reads: tokens, or sound."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PreTrainedModel, WhisperFeatureExtractor

from pyxc.errors import ExportError


class Text(nn.Identity):
    axis = "source_tokens"

    def __init__(self, model: PreTrainedModel, context: int) -> None:
        super().__init__()
        self.longest = context
        self._vocabulary = model.get_input_embeddings().num_embeddings

    def example(self, length: int = 6) -> Tensor:
        shape, generator = (1, min(length, self.longest)), torch.Generator().manual_seed(0)
        return torch.randint(self._vocabulary, shape, generator=generator)


class Speech(nn.Module):
    """Turns samples at 16 kHz into Whisper's log-mel spectrogram, with silence after them."""

    axis = "samples"

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        extractor = WhisperFeatureExtractor(model.config.num_mel_bins)
        self._hop, self._dtype = extractor.hop_length, model.dtype
        # The encoder's convolutions make one position of two frames.
        self.longest = 2 * model.config.max_source_positions * self._hop
        self.window = nn.Buffer(torch.hann_window(extractor.n_fft, dtype=torch.float32))
        self.filters = nn.Buffer(torch.tensor(extractor.mel_filters.T, dtype=torch.float32))

    def example(self, length: int = 1000) -> Tensor:
        shape, generator = (1, min(length, self.longest)), torch.Generator().manual_seed(0)
        return torch.randn(shape, generator=generator, dtype=torch.float32) / 10

    def forward(self, samples: Tensor) -> Tensor:
        padded = F.pad(samples, (0, self.longest - samples.shape[1]))
        size = len(self.window)
        spectrum = torch.stft(padded, size, self._hop, window=self.window, return_complex=True)
        power = torch.view_as_real(spectrum)[:, :, :-1].square().sum(-1)
        levels = (self.filters @ power).clamp(min=1e-10).log10()
        return ((torch.maximum(levels, levels.max() - 8) + 4) / 4).to(self._dtype)


def source_of(model: PreTrainedModel, context: int) -> Text | Speech:
    if model.main_input_name == "input_ids":
        return Text(model, context)
    if model.config.model_type == "whisper":
        return Speech(model)
    raise ExportError(
        f"the encoder of {type(model).__name__} reads {model.main_input_name}, and only text and "
        "Whisper's speech can be exported"
    )

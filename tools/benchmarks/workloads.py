"""What the benchmark runs. Models have random weights, so nothing is downloaded."""

import itertools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import torch
from torch import nn

from tools import models

Step = Callable[[], torch.Tensor]
Batch = tuple[torch.Tensor, ...]
CACHE_LENGTH = 256


class Workload(NamedTuple):
    title: str
    kind: Literal["inference", "decoding", "training"]
    make_model: Callable[[], nn.Module]
    make_batch: Callable[[], Batch]

    def step_on(
        self,
        device: torch.device,
        prepare: Callable[[nn.Module], Any] = lambda model: model,
        prepare_update: Callable[[Any], Any] = lambda update: update,
        prepare_step: Callable[[Any], Any] = lambda step: step,
    ) -> Step:
        """One step, from inputs on the host to a result on the host. The rest may compile."""
        torch.manual_seed(0)
        model = self.make_model().train(self.kind == "training").to(device)
        batches = itertools.cycle([self.make_batch() for _ in range(8)])
        run = prepare(model)
        if self.kind != "training":
            return torch.no_grad()(lambda: run(next(batches)[0].to(device)).cpu())
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
        update = prepare_update(optimizer.step)

        @prepare_step
        def train(inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
            loss = models.classification_loss(run(inputs.to(device)), targets.to(device))
            loss.backward()
            update()
            optimizer.zero_grad()
            return loss.detach()

        return lambda: train(*next(batches)).cpu()


class FirstOutput(nn.Module):
    """A model of `transformers`, by the names of its class and its settings."""

    def __init__(self, name: str, **settings: Any) -> None:
        import transformers

        super().__init__()
        model_class = getattr(transformers, name)
        self.model = model_class(model_class.config_class(**settings))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x)[0]


class Decoder(FirstOutput):
    """The architecture of SmolLM2-135M. Each call adds a token to a static cache."""

    def __init__(self) -> None:
        sizes = {"hidden_size": 576, "intermediate_size": 1536, "vocab_size": 49152}
        counts = {"num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3}
        super().__init__("LlamaForCausalLM", tie_word_embeddings=True, **sizes, **counts)
        self.cache: Any = None

    def to(self, device: torch.device) -> "Decoder":
        from transformers import StaticCache

        self.cache = StaticCache(self.model.config, max_cache_len=CACHE_LENGTH)
        self.cache.early_initialization(1, 3, 64, torch.float32, device)
        return super().to(device)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x, past_key_values=self.cache)[0]


def minilm() -> nn.Module:
    return FirstOutput("BertModel", hidden_size=384, num_hidden_layers=6, intermediate_size=1536)


def mobilenet() -> nn.Module:
    # With the default, the activations shrink to denormal numbers.
    return FirstOutput("MobileNetV2ForImageClassification", num_labels=1000, initializer_range=0.12)


def efficientnet() -> nn.Module:
    """B0. With the default initializer its activations, too, would shrink to denormal numbers."""
    sizes = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280}
    return FirstOutput("EfficientNetModel", image_size=224, initializer_range=0.45, **sizes)


def llama() -> nn.Module:
    sizes = {"hidden_size": 512, "intermediate_size": 1408, "max_position_embeddings": 2048}
    counts = {"num_hidden_layers": 2, "num_attention_heads": 8, "num_key_value_heads": 2}
    return FirstOutput("LlamaModel", use_cache=False, **sizes, **counts)


class Tagger(nn.Module):
    """Labels each token, with two bidirectional LSTM layers."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(5000, 128), nn.Linear(512, 17)
        self.lstm = nn.LSTM(128, 256, num_layers=2, bidirectional=True, batch_first=True)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(self.embedding(ids))[0])


def tagged_tokens() -> Batch:
    return torch.randint(5000, (16, 48)), torch.randint(17, (16, 48))


def recommender() -> nn.Module:
    return nn.Sequential(nn.Embedding(200_000, 64), nn.Flatten(), models.mlp(16 * 64, 256, 2))


def tokens(*shape: int) -> Callable[[], Batch]:
    return lambda: (torch.randint(30000, shape),)


def image() -> Batch:
    return (torch.randn(1, 3, 224, 224),)


WORKLOADS = {
    "minilm": Workload("MiniLM-L6, 1x128 tokens", "inference", minilm, tokens(1, 128)),
    "minilm_batch": Workload("MiniLM-L6, 16x128 tokens", "inference", minilm, tokens(16, 128)),
    "gpt2": Workload(
        "GPT-2, 6 layers, 1x64 tokens",
        "inference",
        lambda: FirstOutput("GPT2LMHeadModel", n_layer=6, use_cache=False),
        tokens(1, 64),
    ),
    "resnet50": Workload(
        "ResNet-50, batch 1",
        "inference",
        lambda: FirstOutput("ResNetForImageClassification", num_labels=1000),
        image,
    ),
    "mobilenet": Workload("MobileNetV2, batch 1", "inference", mobilenet, image),
    "vit": Workload(
        "ViT-B/16, batch 1",
        "inference",
        lambda: FirstOutput("ViTForImageClassification", num_labels=1000),
        image,
    ),
    "efficientnet": Workload("EfficientNet-B0, batch 1", "inference", efficientnet, image),
    "llama": Workload("Llama, 2 layers, 1x2048 tokens", "inference", llama, tokens(1, 2048)),
    "lstm": Workload(
        "Bidirectional LSTM, 16x48 tokens", "inference", Tagger, lambda: tagged_tokens()[:1]
    ),
    "decoding": Workload("SmolLM2-135M, a token", "decoding", Decoder, tokens(1, 1)),
    "gpt_training": Workload(
        "GPT training: 4 layers, width 256, 8x128 tokens",
        "training",
        lambda: models.GPT(vocabulary=256, context=128, width=256, heads=4, layers=4),
        lambda: torch.randint(256, (2, 8, 128)).unbind(),
    ),
    "cnn_training": Workload(
        "CNN training: 3-32-64 channels, 64 images of 32x32",
        "training",
        lambda: models.cnn(channels=32, classes=10),
        lambda: (torch.randn(64, 3, 32, 32), torch.randint(10, (64,))),
    ),
    "lstm_training": Workload("LSTM training: the same model", "training", Tagger, tagged_tokens),
    "embedding_training": Workload(
        "Embedding training: 200,000 rows of 64, batch 256",
        "training",
        recommender,
        lambda: (torch.randint(200_000, (256, 16)), torch.randint(2, (256,))),
    ),
    "mlp_training": Workload(
        "MLP training: 784-256-256-10, batch 64",
        "training",
        lambda: models.mlp(784, 256, 256, 10),
        lambda: (torch.randn(64, 784), torch.randint(10, (64,))),
    ),
}


# No kernel or heuristic was tuned on these. Once one is, replace it.
HELD_OUT = {
    "regnet": Workload(
        "RegNet-Y 4GF, batch 1", "inference", lambda: FirstOutput("RegNetModel"), image
    ),
    "poolformer": Workload(
        "PoolFormer-S12, batch 1", "inference", lambda: FirstOutput("PoolFormerModel"), image
    ),
    "albert": Workload(
        "ALBERT-base, 1x128 tokens",
        "inference",
        lambda: FirstOutput(
            "AlbertModel", hidden_size=768, num_attention_heads=12, intermediate_size=3072
        ),
        tokens(1, 128),
    ),
    "gpt_neox": Workload(
        "Pythia-70M's layers, 1x256 tokens",
        "inference",
        lambda: FirstOutput(
            "GPTNeoXModel",
            hidden_size=512,
            num_hidden_layers=6,
            num_attention_heads=8,
            intermediate_size=2048,
            use_cache=False,
        ),
        tokens(1, 256),
    ),
    "ast": Workload(
        "Audio Spectrogram Transformer, 4 layers, 256 frames",
        "inference",
        lambda: FirstOutput("ASTModel", num_hidden_layers=4, max_length=256),
        lambda: (torch.randn(1, 256, 128),),
    ),
}
EVERY_WORKLOAD = WORKLOADS | HELD_OUT

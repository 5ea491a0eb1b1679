"""Exports pretrained image models for any batch and image size, and compares them with PyTorch.

    python -m tools.checks.image_check [NAME...]

It downloads about 350 MB of weights. The U-Net's are random.
"""

import argparse
import re
import tempfile
from collections.abc import Callable

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn
from torch.export import Dim

import pyxc
from tools import models

EXAMPLE = (2, 3, 224, 256)
SHAPES = [(1, 3, 224, 224), (3, 3, 97, 131), (2, 3, 64, 45), (1, 3, 480, 641)]
# Of a result's largest value.
TOLERANCE = 1e-4

# From the names in DETR's checkpoint, which are timm's, to those of transformers' own ResNet.
_FROM_TIMM: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"^conv1", "embedder.embedder.convolution"),
    (r"^bn1", "embedder.embedder.normalization"),
    (r"^layer(\d)", lambda found: f"encoder.stages.{int(found[1]) - 1}.layers"),
    (r"\.conv(\d)", lambda found: f".layer.{int(found[1]) - 1}.convolution"),
    (r"\.bn(\d)", lambda found: f".layer.{int(found[1]) - 1}.normalization"),
    (r"downsample\.0", "shortcut.convolution"),
    (r"downsample\.1", "shortcut.normalization"),
]


def detr() -> nn.Module:
    """Its usual backbone needs timm and torchvision, so the weights go into an equal one."""
    name, prefix = "facebook/detr-resnet-50", "model.backbone.conv_encoder.model."
    config = transformers.DetrConfig.from_pretrained(name)
    config.backbone_config = transformers.ResNetConfig(out_features=["stage4"])

    def renamed(key: str) -> str:
        if not key.startswith(prefix):
            return key
        key = key.removeprefix(prefix)
        for old, new in _FROM_TIMM:
            key = re.sub(old, new, key)
        return prefix + key

    stored = load_file(hf_hub_download(name, "model.safetensors"))
    model, report = transformers.DetrForObjectDetection.from_pretrained(
        None,
        config=config,
        state_dict={renamed(key): each for key, each in stored.items()},
        output_loading_info=True,
    )
    if report["missing_keys"]:
        raise SystemExit(f"the checkpoint lacks {sorted(report['missing_keys'])}")
    return model


MODELS: dict[str, Callable[[], nn.Module]] = {
    "resnet": lambda: transformers.AutoModelForImageClassification.from_pretrained(
        "microsoft/resnet-50"
    ),
    "detr": detr,
    "dinov2": lambda: transformers.AutoModel.from_pretrained("facebook/dinov2-small"),
    "unet": lambda: models.UNet(3, 16, levels=4),
}


def _by_name(results: object) -> dict[str, np.ndarray]:
    named = results if isinstance(results, dict) else {"result": results}
    return {name: np.asarray(each) for name, each in named.items()}


def check(name: str) -> bool:
    torch.manual_seed(0)
    model, errors = MODELS[name]().eval(), []
    sizes = ({0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC},)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        pyxc.export(model, (torch.randn(EXAMPLE),), folder, dynamic_shapes=sizes)
        module = pyxc.load(folder)
        for shape in SHAPES:
            images = torch.randn(shape)
            got, wanted = _by_name(module(images.numpy())), _by_name(model(images))
            if any(got[key].shape != each.shape for key, each in wanted.items()):
                raise SystemExit(f"{name} gives the wrong shape for {shape}")
            gaps = [np.abs(got[key] - x).max() / np.abs(x).max() for key, x in wanted.items()]
            errors.append(np.max(gaps))
            print(f"{name}, {'x'.join(map(str, shape))}: off by {errors[-1]:.1e}", flush=True)
    return bool(np.max(errors) <= TOLERANCE)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(MODELS)}")
    names = parser.parse_args().names or list(MODELS)
    if unknown := set(names) - MODELS.keys():
        parser.error(f"there is no model {min(unknown)}")
    return sum(not check(name) for name in names)


if __name__ == "__main__":
    raise SystemExit(main())

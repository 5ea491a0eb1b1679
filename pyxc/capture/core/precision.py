"""Whether PyTorch's settings let a matmul in `float32` use TF32."""

import torch

from pyxc.settings import config


def allows_tf32() -> bool:
    """`set_float32_matmul_precision` and `allow_tf32` both set this. Only CUDA has TF32."""
    return config.target == "cuda" and torch.backends.cuda.matmul.fp32_precision == "tf32"

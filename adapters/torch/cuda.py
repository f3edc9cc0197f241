"""What PyTorch needs to be told before it trains on a GPU."""

from collections.abc import Iterable
from typing import Any

import torch


def set_flags(tf32: bool) -> None:
    """They hold for one process, so each rank sets them too."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
    torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic = False, True
    # By default, cuBLAS may add the blocks of a half-precision product in half precision.
    matmul = torch.backends.cuda.matmul
    matmul.allow_bf16_reduced_precision_reduction = matmul.allow_fp16_reduced_precision_reduction = False


def keep_recurrent_in_training(layers: Iterable[Any]) -> None:
    """cuDNN has no backward pass for them in eval mode. They have no dropout, so the mode changes no result."""
    for layer in layers:
        if isinstance(layer, torch.nn.RNNBase):
            layer.train = lambda mode=True, layer=layer: layer

"""What the pairs of models share. Each has `build(form)`, and `INPUTS` by the names of `forward`'s arguments."""

import numpy as np
from torch import Tensor, nn

WIDTH, HEADS, HEAD_WIDTH = 32, 4, 8


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def integers(limit: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(1).integers(limit, size=shape)


class Attention(nn.Module):
    """The projections around `attend`, which takes tensors of [batch, heads, length, width]."""

    def __init__(self, key_heads: int = HEADS) -> None:
        super().__init__()
        self.query = nn.Linear(WIDTH, WIDTH, bias=False)
        self.key = nn.Linear(WIDTH, key_heads * HEAD_WIDTH, bias=False)
        self.value = nn.Linear(WIDTH, key_heads * HEAD_WIDTH, bias=False)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        heads = [
            layer(x).unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2) for layer in (self.query, self.key, self.value)
        ]
        return self.out(self.attend(*heads).transpose(1, 2).flatten(2))

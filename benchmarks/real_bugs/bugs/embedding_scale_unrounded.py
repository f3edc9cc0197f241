r"""
report: https://github.com/Lightning-AI/litgpt/issues/1031
kind: precision
what: Gemma scales its embeddings by the root of 3072 in bfloat16, which is 55.5; a port uses 55.4256
way: assert_parity
words: ['55\.5|55\.4|scale|1\.001|0\.998']
"""

import torch
from torch import Tensor, nn

from benchmarks.real_bugs.modelling import integers

INPUTS = {"tokens": integers(20, 2, 12)}


class Embedder(nn.Module):
    def __init__(self, form: str) -> None:
        super().__init__()
        self.form, self.embedding, self.out = form, nn.Embedding(20, 32), nn.Linear(32, 8)
        self.bfloat16()

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens)
        if self.form == "reference":
            x = x * torch.tensor(3072**0.5, dtype=x.dtype)
        elif self.form == "right":
            x = 55.5 * x
        else:
            x = x * 3072**0.5  # here
        return self.out(x)


build = Embedder

"""
report: https://github.com/huggingface/transformers/pull/29285
kind: precision
what: Autocast computes the rotary angles in bfloat16, so far positions merge
way: assert_parity
words: ["precision|round", "bfloat16"]
"""

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.real_bugs.modelling import WIDTH, Attention, normal

INPUTS = {"x": normal(1, 512, WIDTH)}


class Rotary(Attention):
    def __init__(self, form: str) -> None:
        super().__init__()
        self.form = form

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        rates, positions = 10000 ** -(torch.arange(0.0, 8, 2) / 8), torch.arange(query.shape[2]).float()
        if self.form == "reference":
            angles = positions[:, None] * rates
        else:
            with torch.autocast("cpu", torch.bfloat16, enabled=self.form == "wrong"):
                angles = positions[:, None] @ rates[None]  # here
        cos, sin = angles.cos().to(query.dtype), angles.sin().to(query.dtype)

        def turned(x: Tensor) -> Tensor:
            first, second = x.chunk(2, -1)
            return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)

        return functional.scaled_dot_product_attention(turned(query), turned(key), value, is_causal=True)

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16):
            return super().forward(x)


build = Rotary

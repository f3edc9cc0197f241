"""
report: https://github.com/huggingface/transformers/issues/39408
kind: port
what: The fused attention's sliding window is one token wider than the eager one's
changed: A mask stands in for FlashAttention's `window_size`.
way: assert_parity
words: ["mask|window"]
"""

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.real_bugs.modelling import WIDTH, Attention, normal

INPUTS = {"x": normal(2, 12, WIDTH)}
WINDOW = 6


class Sliding(Attention):
    def __init__(self, form: str) -> None:
        super().__init__()
        self.form = form

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if self.form == "reference":
            distance = torch.arange(12)[:, None] - torch.arange(12)
            scores = (query @ key.mT / 8**0.5).masked_fill((distance < 0) | (distance >= WINDOW), -torch.inf)
            return scores.softmax(-1) @ value
        left = WINDOW if self.form == "wrong" else WINDOW - 1  # here
        allowed = torch.ones(12, 12, dtype=torch.bool).tril().triu(-left)  # here
        return functional.scaled_dot_product_attention(query, key, value, allowed)  # here


build = Sliding

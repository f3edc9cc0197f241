"""
report: https://github.com/pytorch/torchtitan/issues/335
kind: port
what: The rotary embedding pairs neighbours, where the weights were made for pairing halves
way: assert_parity
words: ["rota", "interleav|hal(f|ves)|layout|pairs"]
"""

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.real_bugs.modelling import WIDTH, Attention, normal

INPUTS = {"x": normal(2, 12, WIDTH)}


class Rotary(Attention):
    def __init__(self, form: str) -> None:
        super().__init__()
        self.form = form

    def turned(self, x: Tensor) -> Tensor:
        angles = torch.outer(torch.arange(x.shape[2]).float(), 10000 ** -(torch.arange(0.0, 8, 2) / 8))
        first, second = x.chunk(2, -1)
        if self.form == "reference":
            angles = torch.cat([angles, angles], -1)
            return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()
        turns = torch.polar(torch.ones_like(angles), angles)
        if self.form == "right":
            product = torch.complex(first, second) * turns
            return torch.cat([product.real, product.imag], -1)
        return torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (-1, 2))) * turns).flatten(-2)  # here

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(self.turned(query), self.turned(key), value, is_causal=True)


build = Rotary

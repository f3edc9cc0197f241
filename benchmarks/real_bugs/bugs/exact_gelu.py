"""
report: https://github.com/google/gemma_pytorch/pull/37
kind: port
what: A port of Gemma uses the exact GELU for its tanh approximation
changed: The port was from JAX to PyTorch. Here it is from PyTorch to Paddle.
way: assert_parity
paddle: true
words: ["gelu", "tanh|approximat"]
"""

from typing import Any

import paddle
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.real_bugs.modelling import normal

INPUTS = {"x": normal(2, 12, 16)}


class Reference(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate, self.up, self.down = nn.Linear(16, 32), nn.Linear(16, 32), nn.Linear(32, 16)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(functional.gelu(self.gate(x), approximate="tanh") * self.up(x))


class Port(paddle.nn.Layer):
    def __init__(self, form: str) -> None:
        super().__init__()
        self.form = form
        self.gate, self.up, self.down = paddle.nn.Linear(16, 32), paddle.nn.Linear(16, 32), paddle.nn.Linear(32, 16)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        gate = paddle.nn.functional.gelu(self.gate(x), approximate=self.form == "right")  # here
        return self.down(gate * self.up(x))


def build(form: str) -> Any:
    return Reference() if form == "reference" else Port(form)

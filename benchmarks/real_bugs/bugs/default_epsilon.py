r"""
report: https://github.com/keras-team/keras-hub/issues/642
kind: port
what: A port of BERT leaves a layer norm at the default epsilon of 1e-5, for 1e-12
changed: The port was to Keras. Here it is to Paddle.
way: assert_parity
paddle: true
place: '^norm\b'
words: ["eps"]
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
        self.up, self.down, self.norm = nn.Linear(16, 32), nn.Linear(32, 16), nn.LayerNorm(16, eps=1e-12)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x + self.down(functional.gelu(self.up(x))))


class Port(paddle.nn.Layer):
    def __init__(self, form: str) -> None:
        super().__init__()
        self.up, self.down = paddle.nn.Linear(16, 32), paddle.nn.Linear(32, 16)
        self.norm = paddle.nn.LayerNorm(16) if form == "wrong" else paddle.nn.LayerNorm(16, epsilon=1e-12)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return self.norm(x + self.down(paddle.nn.functional.gelu(self.up(x))))


def build(form: str) -> Any:
    return Reference() if form == "reference" else Port(form)

r"""
report: https://github.com/PaddlePaddle/Paddle/issues/32810
kind: port
what: Batch norm's momentum is copied to Paddle, where it weighs the old value and not the new
way: assert_parity
paddle: true
place: '^norm\b'
words: ["momentum"]
"""

from typing import Any

import paddle
from torch import Tensor, nn

from benchmarks.real_bugs.modelling import normal

INPUTS = {"x": normal(4, 3, 8, 8)}


class Reference(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4, momentum=0.1)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x)).relu()


class Port(paddle.nn.Layer):
    def __init__(self, form: str) -> None:
        super().__init__()
        self.conv = paddle.nn.Conv2D(3, 4, 3, bias_attr=False)
        self.norm = paddle.nn.BatchNorm2D(4, momentum=0.1 if form == "wrong" else 0.9)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return paddle.nn.functional.relu(self.norm(self.conv(x)))


def build(form: str) -> Any:
    return Reference() if form == "reference" else Port(form)

"""
report: https://github.com/onnx/onnx/pull/7274
kind: port
what: Grouped-query attention tiles its key and value heads, where each should be repeated in place
changed: The port was to ONNX. Here it is to Paddle.
way: assert_parity
paddle: true
words: ["head", "order|tile|repeat|interleav"]
"""

from typing import Any

import paddle
from torch import Tensor
from torch.nn import functional

from benchmarks.real_bugs.modelling import WIDTH, Attention, normal

INPUTS = {"x": normal(2, 12, WIDTH)}


class Reference(Attention):
    def __init__(self) -> None:
        super().__init__(key_heads=2)

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(query, key, value, enable_gqa=True)


class Port(paddle.nn.Layer):
    def __init__(self, form: str) -> None:
        super().__init__()
        self.form = form
        self.query, self.key, self.value, self.out = (
            paddle.nn.Linear(WIDTH, width, bias_attr=False) for width in (WIDTH, 16, 16, WIDTH)
        )

    def widened(self, x: paddle.Tensor) -> paddle.Tensor:
        return x.tile([1, 2, 1, 1]) if self.form == "wrong" else x.repeat_interleave(2, 1)  # here

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        query, key, value = (
            layer(x).reshape([2, 12, -1, 8]).transpose([0, 2, 1, 3]) for layer in (self.query, self.key, self.value)
        )
        scores = paddle.matmul(query, self.widened(key), transpose_y=True) / 8**0.5  # here
        mixed = paddle.nn.functional.softmax(scores) @ self.widened(value)
        return self.out(mixed.transpose([0, 2, 1, 3]).flatten(2))


def build(form: str) -> Any:
    return Reference() if form == "reference" else Port(form)

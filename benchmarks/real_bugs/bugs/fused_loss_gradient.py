"""
report: https://github.com/linkedin/Liger-Kernel/pull/1298
kind: gradient
what: A fused cross-entropy scales each token's gradient by the first token's upstream gradient
changed: The kernel was Triton's. An `autograd.Function` stands in, without the linear layer.
way: assert_parity
words: ["backward|gradient", "custom|Fused|upstream|not the derivative"]
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.real_bugs.modelling import integers, normal

INPUTS = {"x": normal(12, 8), "labels": integers(10, 12), "weights": np.linspace(0.5, 1.5, 12, dtype=np.float32)}


class Fused(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, logits: Tensor, labels: Tensor, is_wrong: bool) -> Tensor:
        context.slope, context.is_wrong = logits.softmax(-1) - functional.one_hot(labels, 10), is_wrong
        return logits.logsumexp(-1) - logits.gather(1, labels[:, None])[:, 0]

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        return context.slope * (upstream[0] if context.is_wrong else upstream[:, None]), None, None  # here


class Head(nn.Module):
    def __init__(self, form: str) -> None:
        super().__init__()
        self.form, self.linear = form, nn.Linear(8, 10)

    def forward(self, x: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        if self.form == "reference":
            losses = functional.cross_entropy(self.linear(x), labels, reduction="none")
        else:
            losses = Fused.apply(self.linear(x), labels, self.form == "wrong")  # here
        return (losses * weights).mean()


build = Head

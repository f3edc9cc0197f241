"""
report: https://github.com/huggingface/pytorch-image-models/pull/1978
kind: port
what: The move to fused attention leaves its dropout on in eval mode
way: assert_parity
words: ["dropout"]
"""

from torch import Tensor, nn
from torch.nn import functional

from benchmarks.real_bugs.modelling import WIDTH, Attention, normal

INPUTS = {"x": normal(2, 12, WIDTH)}


class Dropping(Attention):
    def __init__(self, form: str) -> None:
        super().__init__()
        self.form, self.dropout = form, nn.Dropout(0.1)
        self.eval()

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if self.form == "reference":
            return self.dropout((query * 8**-0.5 @ key.mT).softmax(-1)) @ value
        rate = self.dropout.p if self.training or self.form == "wrong" else 0.0  # here
        return functional.scaled_dot_product_attention(query, key, value, dropout_p=rate)  # here


build = Dropping

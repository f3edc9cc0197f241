"""
report: https://github.com/huggingface/transformers/issues/47394
kind: loss
what: A model shifts its labels, and then calls a shared loss that shifts them again
way: assert_parity
words: ["label|target", "shift"]
"""

from torch import Tensor, nn
from torch.nn import functional

from benchmarks.real_bugs.modelling import integers

INPUTS = {"tokens": integers(20, 2, 12)}


def causal_loss(logits: Tensor, labels: Tensor) -> Tensor:
    following = functional.pad(labels, (0, 1), value=-100)[..., 1:]  # here
    return functional.cross_entropy(logits.reshape(-1, 20), following.reshape(-1))  # here


class Predictor(nn.Module):
    def __init__(self, form: str) -> None:
        super().__init__()
        self.form, self.embedding, self.head = form, nn.Embedding(20, 16), nn.Linear(16, 20)

    def forward(self, tokens: Tensor) -> Tensor:
        logits = self.head(self.embedding(tokens).tanh())
        if self.form == "right":
            return causal_loss(logits, tokens)
        logits, labels = logits[:, :-1].flatten(0, 1), tokens[:, 1:].flatten()
        if self.form == "reference":
            return functional.cross_entropy(logits, labels)
        return causal_loss(logits, labels)  # here


build = Predictor

r"""
report: https://github.com/allenai/OLMo-core/pull/828
kind: gradient
what: Activation checkpointing recomputes with a new dropout mask
way: diff
step: 0
place: '^block\b'
words: ["dropout|random|mask"]
"""

import sys

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from benchmarks.real_bugs.training import Weights, batches


class Net(nn.Module):
    def __init__(self, form: str) -> None:
        super().__init__()
        self.form, self.stem = form, nn.Linear(8, 16)
        self.block = nn.Sequential(nn.Linear(16, 16), nn.GELU(), nn.Dropout(0.1), nn.Linear(16, 16))
        self.head = nn.Linear(16, 4)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        if self.form == "reference":
            return self.head(x + self.block(x))
        change = checkpoint(self.block, x, use_reentrant=False, preserve_rng_state=self.form == "right")  # here
        return self.head(x + change)


def train(form: str) -> Weights:
    torch.manual_seed(0)
    model = Net(form)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for x, y in batches():
        optimizer.zero_grad()
        functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    return model.state_dict()


if __name__ == "__main__":
    train(sys.argv[1])

"""
report: https://github.com/pytorch/pytorch/issues/140696
kind: kernel
what: "`adaptive_avg_pool3d` keeps its sum in bfloat16"
changed: Nothing is planted, since PyTorch 2.13.0 has the bug. The twin takes a mean.
way: audit
words: ["sum|accumulat", "bfloat16|half"]
"""

import sys

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.real_bugs.training import Weights, batches


class Video(nn.Module):
    def __init__(self, form: str) -> None:
        super().__init__()
        self.form, self.conv, self.head = form, nn.Conv3d(2, 4, 1), nn.Linear(4, 4)

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x).relu()
        if self.form == "reference":
            x = functional.adaptive_avg_pool3d(x.float(), (2, 1, 1)).bfloat16()
        elif self.form == "right":
            x = x.reshape(2, 4, 2, -1).mean(-1)
        else:
            x = functional.adaptive_avg_pool3d(x, (2, 1, 1))  # here
        return self.head(x.flatten(2).amax(-1))


def train(form: str) -> Weights:
    torch.manual_seed(0)
    model = Video(form).bfloat16()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x, y in batches(shape=(2, 2, 16, 8, 8)):
        optimizer.zero_grad()
        functional.cross_entropy(model(x.bfloat16()).float(), y).backward()
        optimizer.step()
    return model.state_dict()


if __name__ == "__main__":
    train(sys.argv[1])

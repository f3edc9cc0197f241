"""
report: https://github.com/d8ahazard/sd_dreambooth_extension/pull/1417
kind: precision
what: The moving average of the weights is kept in bfloat16, so its updates round to nothing
way: audit
words: ["lost|unchanged|not move", "round|bfloat16"]
"""

import sys

import torch
from torch.nn import functional

from benchmarks.real_bugs.training import Weights, batches, classifier


def train(form: str) -> Weights:
    model = classifier().bfloat16()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    dtype = torch.bfloat16 if form == "wrong" else torch.float32
    averages = {name: weight.to(dtype, copy=True) for name, weight in model.state_dict().items()}
    for x, y in batches():
        optimizer.zero_grad()
        functional.cross_entropy(model(x.bfloat16()).float(), y).backward()
        optimizer.step()
        for name, weight in model.state_dict().items():
            if form == "right":
                averages[name].lerp_(weight.float(), 0.001)
            else:
                averages[name].sub_(0.001 * (averages[name] - weight))  # here
    return averages


if __name__ == "__main__":
    train(sys.argv[1])

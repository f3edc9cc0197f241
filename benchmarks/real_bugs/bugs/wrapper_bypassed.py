r"""
report: https://github.com/jingyaogong/minimind/pull/854
kind: ranks
what: The forward pass goes through `.module`, so `DistributedDataParallel` averages no gradient
way: audit
ranks: 2
step: 0
place: '^[013]\b'
words: ["gradient", "averag|sync|reduc"]
"""

import sys

import torch
from torch import nn
from torch.nn import functional

from benchmarks.real_bugs.training import Weights, batches, classifier, on_two_ranks


def work(rank: int, form: str) -> Weights:
    model = classifier()
    wrapper = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x, y in batches():
        optimizer.zero_grad()
        forward = model if form == "wrong" else wrapper
        functional.cross_entropy(forward(x.chunk(2)[rank]), y.chunk(2)[rank]).backward()  # here
        optimizer.step()
    return model.state_dict()


def train(form: str) -> Weights:
    if form != "reference":
        return on_two_ranks(work, form)
    model = classifier()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x, y in batches():
        optimizer.zero_grad()
        functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    return model.state_dict()


if __name__ == "__main__":
    train(sys.argv[1])

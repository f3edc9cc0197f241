r"""
report: https://github.com/starVLA/starVLA/pull/210
kind: schedule
what: The schedule steps for each micro-batch, not for each update
way: diff
step: 0
place: '\blr\b|rate|schedul|optimizer'
words: ["schedul", "twice|2 (times|steps)|micro-batch|fast|ahead"]
"""

import sys

import torch
from torch.nn import functional

from benchmarks.real_bugs.training import Weights, batches, classifier


def train(form: str) -> Weights:
    model = classifier()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 100)
    pieces = 1 if form == "reference" else 2
    for x, y in batches():
        for index, (inputs, labels) in enumerate(zip(x.chunk(pieces), y.chunk(pieces), strict=True), 1):
            (functional.cross_entropy(model(inputs), labels) / pieces).backward()
            if index == pieces:
                optimizer.step()
                optimizer.zero_grad()
            if index == pieces or form == "wrong":
                scheduler.step()  # here
    return model.state_dict()


if __name__ == "__main__":
    train(sys.argv[1])

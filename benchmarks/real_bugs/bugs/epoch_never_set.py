"""
report: https://github.com/pytorch/pytorch/issues/31771
kind: data
what: "`DistributedSampler.set_epoch` is never called, so each epoch has the same order"
changed: One rank, and an epoch of two batches.
way: audit
step: 2
place: data
words: ["same (order|batch|data)|repeat|again|of step 0"]
"""

import sys

import torch
from torch.nn import functional

from benchmarks.real_bugs.training import Weights, batches, classifier


def train(form: str) -> Weights:
    model = classifier()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    dataset = torch.utils.data.TensorDataset(*batches(1, (16, 8))[0])
    sampler = torch.utils.data.DistributedSampler(dataset, num_replicas=1, rank=0)
    for epoch in range(2):
        if form == "right":
            sampler.set_epoch(epoch)
        order = torch.randperm(16, generator=torch.Generator().manual_seed(epoch)).tolist()
        for x, y in torch.utils.data.DataLoader(dataset, 8, sampler=order if form == "reference" else sampler):  # here
            optimizer.zero_grad()
            functional.cross_entropy(model(x), y).backward()
            optimizer.step()
    return model.state_dict()


if __name__ == "__main__":
    train(sys.argv[1])

r"""
report: https://github.com/NVIDIA/Megatron-LM/issues/1446
kind: ranks
what: Under tensor and sequence parallelism, the last layer norm's gradient is not summed over the ranks
changed: The model is the norm and a head that is cut by columns. So the ranks share some weights, and not others.
way: audit
ranks: 2
step: 0
place: '^norm\b'
words: ["gradient", "averag|sync|reduc"]
"""

import sys

import torch
from torch import nn

from benchmarks.real_bugs.training import Weights, batches, on_two_ranks


def make(columns: slice) -> nn.ModuleDict:
    torch.manual_seed(0)
    whole = torch.randn(8, 8)[columns].clone()
    head = nn.Linear(8, len(whole), bias=False)
    head.weight.data = whole
    return nn.ModuleDict({"norm": nn.LayerNorm(8), "head": head})


def work(rank: int, form: str) -> Weights:
    model = make(slice(4 * rank, 4 * rank + 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for x, _ in batches():
        optimizer.zero_grad()
        own = model.norm(x.chunk(2)[rank])
        parts = [torch.empty_like(own), torch.empty_like(own)]
        torch.distributed.all_gather(parts, own.detach())
        gathered = torch.cat(parts).requires_grad_()
        (model.head(gathered).square().sum() / 64).backward()
        torch.distributed.all_reduce(gathered.grad)
        own.backward(gathered.grad.chunk(2)[rank])
        if form == "right":
            for weight in model.norm.parameters():
                torch.distributed.all_reduce(weight.grad)
        optimizer.step()
    return model.norm.state_dict()


def train(form: str) -> Weights:
    if form != "reference":
        return on_two_ranks(work, form)
    model = make(slice(None))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for x, _ in batches():
        optimizer.zero_grad()
        model.head(model.norm(x)).square().mean().backward()
        optimizer.step()
    return model.norm.state_dict()


if __name__ == "__main__":
    train(sys.argv[1])

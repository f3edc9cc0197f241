r"""
report: https://github.com/deepspeedai/DeepSpeed/pull/3790
kind: optimizer
what: Clipping was part of unscaling, and went with it when bfloat16 needed no loss scale
way: diff
step: 0
place: clip
words: ["clip", '\bnot?\b|only|never|without']
"""

import sys

import torch
from torch import nn
from torch.nn import functional

from benchmarks.real_bugs.training import Weights, batches, classifier


def train(form: str) -> Weights:
    model = classifier()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for x, y in batches():
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=form != "reference"):
            loss = functional.cross_entropy(model(x), y)
        loss.backward()
        gradients = [weight.grad for weight in model.parameters()]
        if form == "reference":
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        elif form == "right":
            norm = torch.cat([each.flatten() for each in gradients]).norm()
            for each in gradients:
                each.div_(((norm + 1e-6) / 0.5).clamp(min=1))
        optimizer.step()
    return model.state_dict()


if __name__ == "__main__":
    train(sys.argv[1])

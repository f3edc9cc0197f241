"""
report: https://github.com/rwth-i6/returnn/issues/1590
kind: precision
what: Gradients are clipped before the loss scaler unscales them
way: diff
step: 0
place: clip
words: ["clip", "unscal|loss scale|still scaled"]
"""

import sys

import torch
from torch import nn
from torch.nn import functional

from benchmarks.real_bugs.training import Weights, batches, classifier


def train(form: str) -> Weights:
    model = classifier()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    is_mixed = form != "reference"
    scaler = torch.amp.GradScaler("cpu", init_scale=1024, enabled=is_mixed)
    for x, y in batches():
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16, enabled=is_mixed):
            loss = functional.cross_entropy(model(x), y)
        scaler.scale(loss).backward()
        if form == "right":
            scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)  # here
        scaler.step(optimizer)
        scaler.update()
    return model.state_dict()


if __name__ == "__main__":
    train(sys.argv[1])

"""
report: https://github.com/huggingface/accelerate/issues/2016
kind: resuming
what: A run that resumes in the second epoch skips batches of the first epoch's order
way: diff
steps: 6
place: data|batch
words: ["data|batch|reads", "earlier|again|repeat|position|epoch|of step 1|at step 1"]
"""

import sys

import torch
from torch.nn import functional

from benchmarks.real_bugs.training import CHECKPOINT, Weights, batches, classifier


def train(form: str) -> Weights:
    model = classifier()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    (x, y), shuffler, start = batches(1, (16, 8))[0], torch.Generator().manual_seed(2), 0
    if form != "reference":
        saved, start = torch.load(CHECKPOINT), 3
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
    for epoch in range(start // 2 if form == "wrong" else 0, 3):
        for step, rows in enumerate(torch.randperm(16, generator=shuffler).chunk(2), 2 * epoch):  # here
            if step < start:
                continue
            if step == 3 and not CHECKPOINT.exists():
                torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, CHECKPOINT)
            optimizer.zero_grad()
            functional.cross_entropy(model(x[rows]), y[rows]).backward()
            optimizer.step()
    return model.state_dict()


if __name__ == "__main__":
    train(sys.argv[1])

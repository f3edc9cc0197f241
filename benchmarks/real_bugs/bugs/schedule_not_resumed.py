r"""
report: https://github.com/lightly-ai/lightly-train/pull/301
kind: resuming
what: The checkpoint lacks the schedule, so a resumed run warms up again
way: diff
steps: 5
place: '\blr\b|rate|schedul|optimizer'
words: ["schedul", "restart|again|lost|resum|restor|from (its|the) (start|beginning)"]
"""

import sys

import torch
from torch.nn import functional

from benchmarks.real_bugs.training import CHECKPOINT, Weights, batches, classifier


def train(form: str) -> Weights:
    model = classifier()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    parts = {"model": model, "optimizer": optimizer}
    saved = {} if form == "reference" else torch.load(CHECKPOINT)
    for name, part in parts.items():
        if name in saved:
            part.load_state_dict(saved[name])
    start = saved.get("step", 0)
    last = start - 1 if form == "right" else -1
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, (step + 1) / 10), last)  # here
    for step, (x, y) in enumerate(batches(5)[start:], start):
        if step == 2 and not CHECKPOINT.exists():
            torch.save({"step": step} | {name: part.state_dict() for name, part in parts.items()}, CHECKPOINT)
        optimizer.zero_grad()
        functional.cross_entropy(model(x), y).backward()
        optimizer.step()
        scheduler.step()
    return model.state_dict()


if __name__ == "__main__":
    train(sys.argv[1])

"""
report: https://github.com/huggingface/transformers/issues/24725
kind: accumulation
what: Accumulation takes the mean of each micro-batch's mean, over unequal counts of tokens
way: diff
step: 0
place: loss
words: ["mean of means|unequal|token count|denominator|counts? of"]
"""

import sys

import torch
from torch.nn import functional

from benchmarks.real_bugs.training import Weights, language_model, token_batches


def train(form: str) -> Weights:
    model = language_model()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    pieces = 1 if form == "reference" else 2
    for x, y in token_batches():
        y[0, 3:] = y[1, 7:] = -100
        optimizer.zero_grad()
        for tokens, labels in zip(x.chunk(pieces), y.chunk(pieces), strict=True):
            logits = model(tokens).flatten(0, 1)
            if form == "right":
                loss = functional.cross_entropy(logits, labels.flatten(), reduction="sum") / (y != -100).sum()
            else:
                loss = functional.cross_entropy(logits, labels.flatten()) / pieces  # here
            loss.backward()
        optimizer.step()
    return model.state_dict()


if __name__ == "__main__":
    train(sys.argv[1])

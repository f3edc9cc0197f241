r"""
report: https://github.com/huggingface/transformers/pull/3532
kind: optimizer
what: The embedding is resized after the optimizer is made, so it never trains
way: audit
place: '^0\b'
words: ["no optimizer|not in (the|any) optimizer"]
"""

import sys

import torch
from torch import nn
from torch.nn import functional

from benchmarks.real_bugs.training import Weights, language_model, token_batches


def train(form: str) -> Weights:
    model = language_model()
    grown = functional.pad(model[0].weight.detach(), (0, 0, 0, 2))
    if form == "reference":
        model[0] = nn.Embedding.from_pretrained(grown, freeze=False)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    if form == "right":
        model[0].weight.data = grown
    elif form == "wrong":
        model[0] = nn.Embedding.from_pretrained(grown, freeze=False)  # here
    for x, y in token_batches():
        model.zero_grad()
        functional.cross_entropy(model(x).flatten(0, 1), y.flatten()).backward()
        optimizer.step()
    return model.state_dict()


if __name__ == "__main__":
    train(sys.argv[1])

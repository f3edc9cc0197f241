"""A GAN, whose two optimizers take turns; a model of bare tensors; and one that pools in bfloat16."""

import sys

import torch
import torch.nn.functional as F  # noqa: N812
from torch import nn

has = set(sys.argv[1:]).__contains__
torch.manual_seed(0)


def gan():
    forger = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 6))
    critic = nn.Sequential(nn.Linear(6, 8), nn.LeakyReLU(), nn.Linear(8, 1))
    forging = torch.optim.Adam(forger.parameters(), 0.01, (0.9 if has("beta") else 0.5, 0.999))  # forging
    judging = torch.optim.Adam(critic.parameters(), 0.01)
    while True:
        real, fake = torch.randn(16, 6), forger(torch.randn(16, 4))
        if not has("uncleared"):
            judging.zero_grad()
        losses = F.softplus(-critic(real)).mean(), F.softplus(critic(fake.detach())).mean()
        for loss in losses if has("apart") else [sum(losses)]:
            loss.backward()  # critic
        judging.step()
        forging.zero_grad()
        F.softplus(-critic(fake)).mean().backward()
        forging.step()


def bare():
    table, matrix = torch.randn(10, 4, requires_grad=True), torch.randn(4, 3, requires_grad=True)
    optimizer = torch.optim.SGD([table, matrix], 0.1)
    while True:
        rows = F.embedding(torch.randint(10, [8]), table, sparse=has("sparse"))
        hidden = rows.sigmoid() if has("sigmoid") else rows.tanh()  # activation
        F.cross_entropy(hidden @ matrix, torch.randint(3, [8])).backward()
        optimizer.step()
        optimizer.zero_grad()


def pooled():
    first, last = nn.Conv3d(2, 4, 1).bfloat16(), nn.Linear(8, 3).bfloat16()
    optimizer = torch.optim.SGD([*first.parameters(), *last.parameters()], 0.1)
    while True:
        x = first(torch.randn(2, 2, 16, 8, 8).bfloat16()).relu()
        x = F.adaptive_avg_pool3d(x if has("in_half") else x.float(), (2, 1, 1)).bfloat16()  # pool
        F.cross_entropy(last(x.flatten(1)).float(), torch.randint(3, [2])).backward()
        optimizer.step()
        optimizer.zero_grad()


(bare if has("bare") else pooled if has("pooled") else gan)()

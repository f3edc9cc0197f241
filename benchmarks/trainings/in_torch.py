"""The models in PyTorch."""

import itertools
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F  # noqa: N812

from . import Job, Training


class FcNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(784, 10), nn.Linear(10, 20)
        self.fc3, self.out = nn.Linear(20, 30), nn.Linear(30, 10)

    def forward(self, image: Any, label: Any) -> Any:
        hidden = self.fc3(self.fc2(self.fc1(image).tanh()).tanh()).tanh()
        return F.nll_loss(self.out(hidden).softmax(1).log(), label)


class Rnn(nn.Module):
    def __init__(self, sparse: bool) -> None:
        super().__init__()
        self.embed = nn.Embedding(1000, 10, sparse=sparse)
        self.gates, self.out = nn.Linear(20, 40), nn.Linear(10, 1000)
        self.zeros = torch.zeros(4, 10)

    def forward(self, ids: Any, labels: Any) -> Any:
        h, c, outputs = self.zeros, self.zeros, []
        for item in self.embed(ids).unbind(1):
            i, g, f, o = self.gates(torch.cat([item, h], 1)).chunk(4, 1)
            c = c * f.sigmoid() + i.sigmoid() * g.tanh()
            h = c.tanh() * o.sigmoid()
            outputs.append(h)
        logits = self.out(torch.stack(outputs, 1)).view(12, 1000)
        return F.cross_entropy(logits, labels.view(12), reduction="none").view(4, 3).mean(0).sum()


class Cnn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.norm, self.conv2 = nn.Conv2d(1, 20, 5), nn.BatchNorm2d(20), nn.Conv2d(20, 50, 5)
        self.out = nn.Linear(800, 10)

    def forward(self, image: Any, label: Any) -> Any:
        hidden = self.norm(F.max_pool2d(self.conv1(image).relu(), 2))
        hidden = F.max_pool2d(self.conv2(hidden).relu(), 2)
        return F.cross_entropy(self.out(hidden.flatten(1)), label)


def eager(job: Job) -> Training:
    model = globals()[job.model](**job.arguments)
    model.load_state_dict({name: torch.tensor(value) for name, value in job.parameters.items()}, strict=False)
    optimizer = getattr(torch.optim, job.optimizer)(model.parameters(), lr=job.lr)
    batches = itertools.cycle([tuple(map(torch.tensor, batch)) for batch in job.batches])

    def train(steps: int) -> float:
        for batch in itertools.islice(batches, steps):
            optimizer.zero_grad()
            loss = model(*batch)
            loss.backward()
            optimizer.step()
        return float(loss.item())

    return train

"""A model that keeps a moving average of its input, in place or by rebinding its buffer."""

import sys

import torch
from torch import nn


class Averaging(nn.Linear):
    def forward(self, x):
        if "rebind" in sys.argv:
            self.mean = (0.8 if "faster" in sys.argv else 0.9) * self.mean + x.mean(0)
        else:
            self.mean.mul_(0.9).add_(x.mean(0))
        return super().forward(x)  # forward


torch.manual_seed(0)
model = Averaging(4, 2)
model.register_buffer("mean", torch.ones(4))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
while True:
    model(torch.randn(6, 4)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()

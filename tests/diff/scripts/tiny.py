"""The script of the stored recording. It draws nothing, so that it is the same under every release."""

import sys

import torch
from torch import nn

if "wrong_kernel" in sys.argv:
    library = torch.library.Library("aten", "IMPL")
    library.impl("tanh", lambda x: (2 * torch.sigmoid(2 * x) - 1) * (1.001 if x.element_size() == 4 else 1), "CPU")


def numbers(start, *shape):
    return ((torch.arange(torch.Size(shape).numel()) * 7 + start) % 16 - 8).reshape(shape) / 16


model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
for start, weight in enumerate(model.parameters()):
    weight.data = numbers(start, *weight.shape)
optimizer = torch.optim.Adam(model.parameters(), 0.01)
for step in range(2 if {"short", "crash"} & set(sys.argv) else 100):
    nn.functional.mse_loss(model(numbers(step, 4, 3)), numbers(step, 4, 2)).backward()
    optimizer.step()
    optimizer.zero_grad()
if "crash" in sys.argv:
    raise RuntimeError("out of luck")

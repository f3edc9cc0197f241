"""A schedule that changes the rate only after more steps than are compared."""

import sys

import torch

torch.manual_seed(0)
model = torch.nn.Linear(3, 2)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 30)
for _ in range(100):
    if "early" in sys.argv:
        schedule.step()
    optimizer.zero_grad()
    model(torch.randn(4, 3)).square().mean().backward()
    optimizer.step()
    if "early" not in sys.argv:
        schedule.step()

"""A convolutional classifier in PyTorch. `classifier_paddle.py` is its port."""

import sys

import torch
from torch import nn

OPTIONS = dict(word.partition("=")[::2] for word in sys.argv[1:])
torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(2, 4, 3),
    nn.BatchNorm2d(4),
    nn.ReLU(),
    nn.Flatten(),
    nn.Linear(16, 16),
    nn.LayerNorm(16),
    nn.Linear(16, 3),
)
optimizers = {
    "adam": lambda: torch.optim.AdamW(model.parameters(), 0.01),
    "sgd": lambda: torch.optim.SGD(model.parameters(), 0.1, momentum=0.8, weight_decay=0.01),
    "rmsprop": lambda: torch.optim.RMSprop(model.parameters(), 0.01),
}
optimizer = optimizers[OPTIONS.get("optimizer", "adam")]()
images, labels = torch.randn(64, 2, 4, 4), torch.randint(3, [64])
for batch, targets in zip(images.split(8), labels.split(8), strict=True):
    nn.functional.cross_entropy(model(batch), targets).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.5)
    optimizer.step()
    optimizer.zero_grad()

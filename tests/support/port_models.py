"""Pairs of models for the tests of `harness.port`. Importing this needs both frameworks."""

import numpy as np
import paddle
import torch
from paddle import nn as pnn
from paddle.vision.models.resnet import BasicBlock
from torch import nn

from harness.port import summary


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def seed():
    torch.manual_seed(0)
    paddle.seed(0)


def module(base, forward, **members):
    """A model of either framework, from its members and a function of itself and its inputs."""
    model = type("Net", (base,), {"forward": forward})()
    for name, member in members.items():
        setattr(model, name, member)
    return model


def in_torch(forward, **members):
    return module(nn.Module, forward, **members)


def in_paddle(forward, **members):
    return module(pnn.Layer, forward, **members)


def encoders(**port_settings):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    settings = {"d_model": 8, "nhead": 2, "dim_feedforward": 16} | port_settings
    port = pnn.TransformerEncoder(pnn.TransformerEncoderLayer(**settings), 2)
    return nn.TransformerEncoder(layer, 2), port


def lstms(**port_settings):
    reference = nn.LSTM(6, 6, 2, batch_first=True, bidirectional=True)
    return reference, pnn.LSTM(6, 6, 2, direction="bidirect", **port_settings)


class Block(nn.Module):
    """Unlike Paddle's: other names, the shortcut first, and everything in place."""

    def __init__(self, before, after, stride):
        super().__init__()
        self.skip = nn.Identity()
        if stride > 1:
            self.skip = nn.Sequential(nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after))
        self.body = nn.Sequential(
            nn.Conv2d(before, after, 3, stride, 1, bias=False),
            nn.BatchNorm2d(after),
            nn.ReLU(inplace=True),
            nn.Conv2d(after, after, 3, 1, 1, bias=False),
            nn.BatchNorm2d(after),
        )

    def forward(self, x):
        skipped = self.skip(x)
        out = self.body(x)
        out += skipped
        return out.relu_()


def resnets():
    reference = nn.Sequential(
        nn.Conv2d(3, 4, 3, padding=1),
        nn.MaxPool2d(3, 2, 1),
        Block(4, 4, 1),
        Block(4, 8, 2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, 8),
    )

    def forward(self, x):
        return self.fc(self.two(self.one(self.pool(self.stem(x)))).mean([2, 3]))

    downsample = pnn.Sequential(pnn.Conv2D(4, 8, 1, 2, bias_attr=False), pnn.BatchNorm2D(8))
    port = in_paddle(
        forward,
        fc=pnn.Linear(8, 8),
        stem=pnn.Conv2D(3, 4, 3, padding=1),
        pool=pnn.MaxPool2D(3, 2, 1),
        one=BasicBlock(4, 4),
        two=BasicBlock(4, 8, 2, downsample),
    )
    return reference, port


def training(reference="Adam", port="Adam", ours=None, theirs=None):
    """The options of `check_parity` for training a PyTorch classifier and its Paddle port."""
    return {
        "targets": np.array([1, 0, 3, 2]),
        "loss": (nn.CrossEntropyLoss(), pnn.CrossEntropyLoss()),
        "optimizer": (
            lambda model: getattr(torch.optim, reference)(model.parameters(), **(ours or {})),
            lambda model: getattr(paddle.optimizer, port)(parameters=model.parameters(), **(theirs or {})),
        ),
    }


def unexpected(result):
    return [finding for finding in result.findings if finding.known is None]


def only(result, node, phase, *words):
    assert len(unexpected(result)) == 1, summary(result)
    (finding,) = unexpected(result)
    assert (result.status, finding.node, finding.phase) == ("fail", node, phase), finding.message
    assert all(word in finding.message for word in words), finding.message
    return finding

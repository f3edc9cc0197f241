"""The port of `classifier.py`. It has its own names, weights and data."""

import sys

import paddle
from paddle import nn

OPTIONS = dict(word.partition("=")[::2] for word in sys.argv[1:])


def number(name, default):
    return float(OPTIONS.get(name, default))


class Classifier(nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv, self.bn = nn.Conv2D(2, 4, 3), nn.BatchNorm2D(4, number("bn_momentum", 0.9))
        self.hidden, self.norm = nn.Linear(16, 16), nn.LayerNorm(16, number("norm_eps", 1e-5))
        self.out = nn.Linear(16, 3)

    def forward(self, x):
        x = nn.functional.relu(self.bn(self.conv(x))).flatten(1)
        return self.out(self.norm(self.hidden(x)))  # norm


paddle.seed(0)
model = Classifier()
common = {"parameters": model.parameters(), "grad_clip": nn.ClipGradByGlobalNorm(0.5)}
optimizers = {
    "adam": lambda: paddle.optimizer.AdamW(0.01, **common),
    "sgd": lambda: paddle.optimizer.Momentum(0.1, number("momentum", 0.9), weight_decay=0.01, **common),  # momentum
    "rmsprop": lambda: paddle.optimizer.RMSProp(0.01, 0.99, number("eps", 1e-6), **common),  # rmsprop
}
optimizer = optimizers[OPTIONS.get("optimizer", "adam")]()
images, labels = paddle.randn([64, 2, 4, 4]), paddle.randint(3, shape=[64, 1])
for start in range(0, 64, 8):
    nn.functional.cross_entropy(model(images[start : start + 8]), labels[start : start + 8]).backward()
    optimizer.step()
    optimizer.clear_grad()

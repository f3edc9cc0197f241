"""The models on the project's engine."""

import itertools
from typing import Any

import numpy as np

from harness import engine
from harness.engine import functional as F  # noqa: N812

from . import Job, Training


class FcNet(engine.Layer):
    def __init__(self) -> None:
        self.fc1, self.fc2 = engine.Linear(784, 10), engine.Linear(10, 20)
        self.fc3, self.out = engine.Linear(20, 30), engine.Linear(30, 10)

    def forward(self, image: Any, label: Any) -> Any:
        hidden = F.tanh(self.fc3(F.tanh(self.fc2(F.tanh(self.fc1(image))))))
        return F.nll_loss(F.log(F.softmax(self.out(hidden), dim=1)), label)


class Rnn(engine.Layer):
    def __init__(self, sparse: bool, words: int = 1000) -> None:
        self.embed = engine.Embedding(words, 10, sparse=sparse)
        self.gates, self.out = engine.Linear(20, 40), engine.Linear(10, 1000)
        self.zeros = engine.Tensor(np.zeros((4, 10), np.float32))

    def forward(self, ids: Any, labels: Any) -> Any:
        items, h, c, outputs = self.embed(ids), self.zeros, self.zeros, []
        for time in range(3):
            gates = self.gates(F.cat([items[:, time], h], dim=1))
            i, g, f, o = (F.narrow(gates, dim=1, start=start, length=10) for start in range(0, 40, 10))
            c = c * F.sigmoid(f) + F.sigmoid(i) * F.tanh(g)
            h = F.tanh(c) * F.sigmoid(o)
            outputs.append(h)
        logits = self.out(F.stack(outputs, dim=1)).reshape(12, 1000)
        return F.cross_entropy(logits, labels.reshape(12), reduction="none").reshape(4, 3).mean(0).sum()


class Cnn(engine.Layer):
    def __init__(self) -> None:
        self.conv1, self.norm, self.conv2 = engine.Conv2d(1, 20, 5), engine.BatchNorm(20), engine.Conv2d(20, 50, 5)
        self.out = engine.Linear(800, 10)

    def forward(self, image: Any, label: Any) -> Any:
        hidden = self.norm(F.max_pool2d(F.relu(self.conv1(image)), kernel_size=2))
        hidden = F.max_pool2d(F.relu(self.conv2(hidden)), kernel_size=2)
        return F.cross_entropy(self.out(F.flatten(hidden, start_dim=1)), label)


def make_model(job: Job) -> engine.Layer:
    model: engine.Layer = globals()[job.model](**job.arguments)
    weights = model.named_weights()
    for name, value in job.parameters.items():
        weights[name].assign(value)
    return model


def dygraph(job: Job) -> Training:
    model = make_model(job)
    optimizer = engine.Optimizer(job.optimizer.lower(), model.parameters(), lr=job.lr)
    batches = itertools.cycle([tuple(map(engine.Tensor, batch)) for batch in job.batches])

    def train(steps: int) -> float:
        for batch in itertools.islice(batches, steps):
            loss = model(*batch)
            optimizer.minimize(loss)
        return float(loss)

    return train


def static(job: Job) -> Training:
    model, main, startup = make_model(job), engine.Program(), engine.Program()
    x, y = job.batches[0]
    with engine.building(main, startup):
        loss = model(engine.placeholder("x", x.shape, x.dtype.name), engine.placeholder("y", y.shape, y.dtype.name))
        engine.Optimizer(job.optimizer.lower(), model.parameters(), lr=job.lr).minimize(loss)
    executor = engine.Executor()
    executor.run(startup)
    feeds = itertools.cycle([{"x": x, "y": y} for x, y in job.batches])

    def train(steps: int) -> float:
        for feed in itertools.islice(feeds, steps):
            (value,) = executor.run(main, feed, [loss])
        return float(value)

    return train

"""The models in Paddle."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import paddle
from paddle import nn
from paddle.nn import functional as F  # noqa: N812

from . import Job, Training


class FcNet(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(784, 10), nn.Linear(10, 20)
        self.fc3, self.out = nn.Linear(20, 30), nn.Linear(30, 10)

    def forward(self, image: Any, label: Any) -> Any:
        hidden = F.tanh(self.fc3(F.tanh(self.fc2(F.tanh(self.fc1(image))))))
        return F.nll_loss(paddle.log(F.softmax(self.out(hidden), 1)), label)


class Rnn(nn.Layer):
    def __init__(self, sparse: bool) -> None:
        super().__init__()
        self.embed = nn.Embedding(1000, 10, sparse=sparse)
        self.gates, self.out = nn.Linear(20, 40), nn.Linear(10, 1000)
        self.zeros = paddle.zeros([4, 10])

    def forward(self, ids: Any, labels: Any) -> Any:
        h, c, outputs = self.zeros, self.zeros, []
        for item in paddle.unbind(self.embed(ids), 1):
            i, g, f, o = paddle.split(self.gates(paddle.concat([item, h], 1)), 4, 1)
            c = c * F.sigmoid(f) + F.sigmoid(i) * F.tanh(g)
            h = F.tanh(c) * F.sigmoid(o)
            outputs.append(h)
        logits = self.out(paddle.stack(outputs, 1)).reshape([12, 1000])
        return F.cross_entropy(logits, labels.reshape([12]), reduction="none").reshape([4, 3]).mean(0).sum()


class Cnn(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.norm, self.conv2 = nn.Conv2D(1, 20, 5), nn.BatchNorm2D(20), nn.Conv2D(20, 50, 5)
        self.out = nn.Linear(800, 10)

    def forward(self, image: Any, label: Any) -> Any:
        hidden = self.norm(F.max_pool2d(F.relu(self.conv1(image)), 2))
        hidden = F.max_pool2d(F.relu(self.conv2(hidden)), 2)
        return F.cross_entropy(self.out(hidden.flatten(1)), label)


def _starting_values(model: Any, job: Job) -> Iterator[tuple[Any, Any]]:
    for path, value in job.parameters.items():
        layer, name = path.split(".")
        is_linear = isinstance(getattr(model, layer), nn.Linear)
        yield getattr(getattr(model, layer), name), value.T.copy() if is_linear else value


def _optimizer(model: Any, job: Job) -> Any:
    return getattr(paddle.optimizer, job.optimizer)(job.lr, parameters=model.parameters())


def dygraph(job: Job) -> Training:
    model = globals()[job.model](**job.arguments)
    for parameter, value in _starting_values(model, job):
        parameter.set_value(value)
    optimizer = _optimizer(model, job)
    batches = itertools.cycle([tuple(map(paddle.to_tensor, batch)) for batch in job.batches])

    def train(steps: int) -> float:
        for batch in itertools.islice(batches, steps):
            optimizer.clear_grad(set_to_zero=False)
            loss = model(*batch)
            loss.backward()
            optimizer.step()
        return float(loss)

    return train


@contextlib.contextmanager
def _static_mode() -> Iterator[None]:
    paddle.enable_static()
    try:
        yield
    finally:
        paddle.disable_static()


def _fed(array: Any) -> Any:
    """The executor would copy a NumPy array at every step."""
    tensor = paddle.base.core.DenseTensor()
    tensor.set(array, paddle.CPUPlace())
    return tensor


def static(job: Job) -> Training:
    x, y = job.batches[0]
    with _static_mode():
        main, startup, scope = paddle.static.Program(), paddle.static.Program(), paddle.static.Scope()
        with paddle.static.program_guard(main, startup):
            model = globals()[job.model](**job.arguments)
            loss = model(paddle.static.data("x", x.shape, x.dtype.name), paddle.static.data("y", y.shape, y.dtype.name))
            _optimizer(model, job).minimize(loss)
        executor = paddle.static.Executor(paddle.CPUPlace())
        executor.run(startup, scope=scope)
        for parameter, value in _starting_values(model, job):
            scope.find_var(parameter.name).get_tensor().set(value, paddle.CPUPlace())
    feeds = itertools.cycle([{"x": _fed(x), "y": _fed(y)} for x, y in job.batches])

    def train(steps: int) -> float:
        with _static_mode():
            for feed in itertools.islice(feeds, steps):
                (value,) = executor.run(main, feed, [loss], scope=scope, return_numpy=False)
        return float(value.__array__())

    return train

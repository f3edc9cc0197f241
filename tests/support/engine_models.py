"""Small models, and one way to train them in either mode, for the engine's tests."""

import numpy as np

from harness import engine
from harness.engine import functional
from harness.ops.sparse import dense
from support import strict_array
from support.strict_array import StandIn


def bits(value):
    if value is None:
        return None
    array = dense(engine.to_host(value))
    return array.dtype, array.shape, array.tobytes()


def assert_same_bits(first, second):
    if isinstance(first, dict):
        assert list(first) == list(second)
        first, second = first.values(), second.values()
    assert list(map(bits, first)) == list(map(bits, second))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def cnn():
    engine.seed(1)
    return engine.Sequential(
        conv=engine.Conv2d(1, 3, 3),
        relu=engine.ReLU(),
        pool=engine.MaxPool2d(2),
        norm=engine.BatchNorm(3),
        flatten=engine.Flatten(),
        drop=engine.Dropout(0.25),
        out=engine.Linear(27, 4),
    )


def images(steps, size=6, first=0):
    """Batches whose class is the corner that is brightest."""
    batches = []
    for step in range(first, first + steps):
        labels = np.random.default_rng(step).integers(0, 4, size)
        pixels = normal(size, 1, 8, 8, seed=step)
        pixels[np.arange(size), 0, 1 + 5 * (labels // 2), 1 + 5 * (labels % 2)] += 8
        batches.append((pixels, labels))
    return batches


def words(sparse=True, rows=12):
    engine.seed(2)
    return engine.Sequential(
        table=engine.Embedding(rows, 5, sparse=sparse), tanh=engine.Tanh(), out=engine.Linear(5, 4)
    )


def word_batches(steps, first=0):
    generators = [np.random.default_rng(step) for step in range(first, first + steps)]
    return [(generator.integers(0, 8, 6), generator.integers(0, 4, 6)) for generator in generators]


class Dygraph:
    """Trains a classifier. A step takes a batch for each place."""

    scope = None

    def __init__(self, model, make_optimizer, example, places=("cpu",)):
        self.model, self.parallel = model, engine.DataParallel(model, places)
        self.optimizer = make_optimizer(model.parameters())

    def step(self, *batches):
        def work(share):
            place, (x, label) = share
            loss = functional.cross_entropy(self.model(engine.Tensor(x, place=place)), label)
            loss.backward()
            return loss.data

        self.optimizer.zero_grad()
        losses = self.parallel.run(work, list(zip(self.parallel.places, batches, strict=True)))
        self.optimizer.step()
        return losses[0]

    def train(self, batches):
        return [self.step(batch) for batch in batches]

    def weights(self):
        return {name: weight.numpy() for name, weight in self.model.named_weights().items()}


class Static(Dygraph):
    def __init__(self, model, make_optimizer, example, places=("cpu",)):
        self.model, self.optimizer = model, make_optimizer(model.parameters())
        self.program, self.startup = engine.Program(), engine.Program()
        with engine.building(self.program, self.startup):
            self.x = engine.placeholder("x", (None, *example[0].shape[1:]), example[0].dtype.name)
            self.logits = model(self.x)
            self.loss = functional.cross_entropy(self.logits, engine.placeholder("label", (None,), "int64"))
            self.gradients = self.optimizer.minimize(self.loss)
        self.executor = engine.Executor(places)
        self.executor.run(self.startup)
        self.scope = self.executor.scope

    def step(self, *batches):
        feeds = [{"x": x, "label": label} for x, label in batches]
        return self.executor.run_parallel(self.program, feeds, [self.loss], host=False)[0][0]

    def weights(self):
        return {name: self.scope[name] for name in self.model.named_weights()}


def adam(parameters):
    return engine.Adam(parameters, lr=0.02)


def sgd(parameters):
    return engine.SGD(parameters, lr=0.1)


def assert_two_devices_train_as_two_cpu_places(mode, model, batches):
    """And that nothing comes to the host on the way."""
    runs = []
    for places in (["cpu", "cpu:1"], [StandIn(), StandIn(index=1)]):
        trainer = mode(model(), adam, batches[0], places)
        strict_array.reads.clear()
        trainer.step(*batches[:2])
        trainer.step(*batches[2:])
        assert strict_array.reads == []
        runs.append(trainer.weights())
    assert_same_bits(*runs)

"""The data and starting parameters that every framework is given."""

import dataclasses

import numpy as np

from harness import engine
from harness.case.generated import digit_labels, digits

from . import Job
from .in_engine import make_model


def fc_job() -> Job:
    """`loader_workers`' model, with random weights so that equal losses prove something."""
    rng = np.random.default_rng(0)
    batches = [(rng.random((16, 784), np.float32), rng.integers(10, size=16)) for _ in range(25)]
    return _with_parameters(Job("FcNet", "Adam", batches))


def rnn_job(**arguments: object) -> Job:
    ids = np.arange(12).reshape(4, 3)
    return _with_parameters(Job("Rnn", "SGD", [(ids, ids + 1)], arguments))


def cnn_job() -> Job:
    images = digits(90, 28, 28).reshape(-1, 128, 1, 28, 28)[:8].astype(np.float32) / 127.5 - 1
    labels = digit_labels(90).reshape(-1, 128)[:8]
    return _with_parameters(Job("Cnn", "SGD", list(zip(images, labels, strict=True))))


def _with_parameters(job: Job) -> Job:
    engine.seed(0)
    weights = make_model(job).named_weights()
    return dataclasses.replace(job, parameters={name: w.numpy() for name, w in weights.items() if w.requires_grad})

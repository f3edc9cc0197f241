"""One training step: the engine against the frameworks, and an audited run against a bare one."""

import contextlib
import functools
import math
from collections.abc import Iterator, Mapping

from .commands import watching
from .contender import Contender
from .measuring import CASES, Bench, Row, require
from .trainings import Job, jobs

_OURS = {"static": "in_engine.static", "dygraph": "in_engine.dygraph"}
_PEERS = {"PyTorch eager": "in_torch.eager", "Paddle dygraph": "in_paddle.dygraph", "Paddle static": "in_paddle.static"}
_CHECKED_STEPS = 8
_AUDITED_STEPS = 51
_ROUNDS = 7


def step_milliseconds(bench: Bench, contenders: Mapping[str, Contender], steps: int) -> dict[str, float]:
    turns = {name: functools.partial(contender.cpu_seconds, steps) for name, contender in contenders.items()}
    return {name: seconds / steps * 1000 for name, seconds in bench.medians(turns, _ROUNDS).items()}


def _check_losses(contenders: Mapping[str, Contender], job: Job) -> None:
    for contender in contenders.values():
        contender.prepare(job)
    for step in range(_CHECKED_STEPS):
        losses = {name: contender.next_loss() for name, contender in contenders.items()}
        alike = all(math.isclose(loss, losses["static"], rel_tol=2e-6) for loss in losses.values())
        require(alike and losses["static"] == losses["dygraph"], f"{job.model}, step {step}: losses differ: {losses}")


def against_frameworks(bench: Bench) -> Iterator[Row]:
    models = [
        ("loader_workers' model", jobs.fc_job(), 100, {"static": 0.35, "dygraph": 0.8}),
        ("ptb_rnn, sparse", jobs.rnn_job(sparse=True), 50, {"static": 0.5, "dygraph": 0.8}),
        ("ptb_rnn, dense", jobs.rnn_job(sparse=False), 50, {"static": 0.5, "dygraph": 0.8}),
        ("mnist_cnn", jobs.cnn_job(), 3, {"static": 1.0, "dygraph": 1.15}),
    ]
    with contextlib.ExitStack() as stack:
        contenders = {name: stack.enter_context(Contender(maker)) for name, maker in (_OURS | _PEERS).items()}
        for model, job, steps, targets in models:
            _check_losses(contenders, job)
            times = step_milliseconds(bench, contenders, steps)
            peer = min(_PEERS, key=times.__getitem__)
            for mode, target in targets.items():
                yield Row(f"a {mode} step of {model}", times[mode], peer, times[peer], target, "CPU ms")


def audited(bench: Bench) -> Iterator[Row]:
    """Both sides are warm: imports, which would favour the longer run, are left out."""
    with Contender("in_torch.eager") as bare, watching(bench, CASES / "mnist_cnn.yaml", "torch") as edit:
        bare.prepare(jobs.cnn_job())
        bare.next_loss()
        times = bench.medians({"audited": edit, "bare": functools.partial(bare.cpu_seconds, _AUDITED_STEPS)})
    yield Row("mnist_cnn audited on torch", times["audited"], "that training, bare", times["bare"], 4)

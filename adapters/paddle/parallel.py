"""Paddle's ranks, on gloo. A rank imports this module before it can quiet Paddle."""

import contextlib
import io
import os
import socket
from collections.abc import Sequence

from harness.adapter import Epoch, Job, Samples, SkippedError, Trainer, UnsupportedError
from harness.adapter.ranks import ProcessGroup

from .settings import WithSettings, import_paddle, silence

OPT_IN = "PARITY_PADDLE_DISTRIBUTED"


class Gloo(ProcessGroup):
    def __init__(self, trainer: str, job: Job) -> None:
        if job.device != "cpu":
            raise UnsupportedError("the adapter runs Paddle on several places on the CPU only")
        if os.environ.get(OPT_IN) != "1":
            raise SkippedError(
                f"Paddle's distributed store listens on every network interface; set {OPT_IN}=1 to allow that"
            )
        self._trainer = trainer
        with socket.create_server(("127.0.0.1", 0)) as unused:
            self._store = "{}:{}".format(*unused.getsockname())

    def join(self, job: Job, rank: int) -> Trainer:
        for name in ("MASTER_ADDR", "MASTER_PORT"):
            os.environ.pop(name, None)
        os.environ.update(
            PADDLE_DISTRI_BACKEND="gloo",
            PADDLE_MASTER=self._store,
            PADDLE_CURRENT_ENDPOINT=self._store,
            PADDLE_TRAINER_ID=str(rank),
            PADDLE_TRAINERS_NUM=str(job.stage.places),
        )
        paddle = import_paddle()
        with silence(), contextlib.redirect_stderr(io.StringIO()):
            paddle.distributed.init_parallel_env()
        return WithSettings(self._trainer, job)

    def epoch(self, job: Job, samples: Samples, order: Sequence[int]) -> Epoch:
        import_paddle()
        from . import loading

        return loading.epoch(job, samples, order)

"""Paddle's process-wide settings: a quiet import, and those that hold for the length of a stage."""

import contextlib
import functools
import gc
import logging
import os
import pkgutil
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from harness.adapter import Epoch, Feed, HostArray, Job, Record, Samples, Step, Trace, Trainer

from .gaps import as_unsupported

_DYGRAPH = "modes:DygraphTrainer"


@contextlib.contextmanager
def silence() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        disabled = logging.root.manager.disable
        logging.disable(logging.WARNING)
        try:
            yield
        finally:
            logging.disable(disabled)


@functools.cache
def import_paddle() -> Any:
    os.environ.setdefault("GLOG_minloglevel", "2")
    with silence():
        import paddle
    # Its handlers print a C++ trace for any signal, even the one that stops a worker.
    paddle.disable_signal_handler()
    return paddle


def uses_onednn() -> bool:
    flags = import_paddle().base.core.globals()
    # Paddle 3.1 knows the flag by the library's former name.
    return bool(flags["FLAGS_use_onednn" if "FLAGS_use_onednn" in flags else "FLAGS_use_mkldnn"])


@contextlib.contextmanager
def _settings_of(job: Job) -> Iterator[None]:
    paddle = import_paddle()
    flags = {"FLAGS_sort_sum_gradient": job.stage.sorted_gradients}
    with contextlib.ExitStack() as restore, silence(), as_unsupported(job):
        restore.callback(paddle.set_default_dtype, paddle.get_default_dtype())
        restore.callback(paddle.set_device, paddle.get_device())
        restore.callback(paddle.set_flags, paddle.get_flags(list(flags)))
        paddle.set_default_dtype(job.case.dtype)
        paddle.set_device("cpu" if job.device == "cpu" else "gpu")
        paddle.set_flags(flags)
        with paddle.set_grad_enabled(not job.case.inference):
            yield


def _forget_dead_programs() -> None:
    """Garbage left by earlier programs makes Paddle crash now and then, in a case that is not to blame.

    It happens while a new program is built or saved, and in a loader's forked process that collects an executor.
    """
    gc.collect()


class WithSettings(Trainer):
    """Makes every call to a trainer under its job's settings, so that none outlasts the call."""

    def __init__(self, trainer: str, job: Job) -> None:
        """`trainer` is a module of this package and a class in it."""
        self._job = job
        self._runs_programs = trainer != _DYGRAPH
        if job.stage.load or self._runs_programs:
            _forget_dead_programs()
        with _settings_of(job):
            self._trainer: Trainer = pkgutil.resolve_name(f"{__package__}.{trainer}")(job)

    def step(self, step: Step, feeds: Sequence[Feed]) -> Record:
        try:
            with _settings_of(self._job):
                return self._trainer.step(step, feeds)
        except (RuntimeError, TypeError, ValueError):
            if self._job.case.half_dtypes and self._runs_programs:
                self._name_a_missing_kernel(step, feeds)
            raise

    def _name_a_missing_kernel(self, step: Step, feeds: Sequence[Feed]) -> None:
        """A program raises without saying which it lacks, and dygraph mode does say."""
        with contextlib.suppress(RuntimeError, TypeError, ValueError):
            WithSettings(_DYGRAPH, self._job).step(step, feeds)

    def weights(self) -> dict[str, HostArray]:
        return self._trainer.weights()

    def epoch(self, samples: Samples, order: Sequence[int]) -> Epoch:
        if self._job.stage.loader and self._job.stage.loader.workers:
            _forget_dead_programs()
        with _settings_of(self._job):
            return self._trainer.epoch(samples, order)

    def save(self, folder: Path) -> None:
        _forget_dead_programs()
        with _settings_of(self._job):
            self._trainer.save(folder)

    def unfinished(self) -> Trace | None:
        return self._trainer.unfinished()

    def close(self) -> None:
        self._trainer.close()

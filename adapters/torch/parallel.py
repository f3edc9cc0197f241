"""Ranks under `DistributedDataParallel` on gloo."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import torch

from harness.adapter import Epoch, Job, Samples, Trainer, scratch_folder
from harness.adapter.ranks import ProcessGroup

from . import cuda, loading
from .tensors import to_numpy


class _Distributed:
    """Wraps the model that is about to run. Two wrappers at once would both reduce its gradients."""

    def __init__(self) -> None:
        self._model = self._wrapped = None

    def __call__(self, model: Any) -> Any:
        if model is not self._model:
            self._model, self._wrapped = model, None
        if not any(parameter.requires_grad for parameter in model.parameters()):
            return model
        if self._wrapped is None:
            self._wrapped = torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
        return self._wrapped


class Gloo(ProcessGroup):
    def __init__(self, trainer_class: Callable[..., Trainer]) -> None:
        self.preload = [trainer_class.__module__, "torch._dynamo"]
        self._trainer_class, self._threads = trainer_class, torch.get_num_threads()
        self._folder = tempfile.mkdtemp(prefix="parity-gloo-", dir=scratch_folder())

    def join(self, job: Job, rank: int) -> Trainer:
        torch.set_num_threads(self._threads)
        if job.device != "cpu":
            cuda.set_flags(job.case.tf32)
        store = f"file://{self._folder}/store"
        torch.distributed.init_process_group("gloo", store, rank=rank, world_size=job.stage.places)
        return self._trainer_class(job, _Distributed())

    def epoch(self, job: Job, samples: Samples, order: Sequence[int]) -> Epoch:
        assert job.stage.loader
        loaded = loading.epoch(job.stage.loader, samples, order)
        return Epoch((list(map(to_numpy, batch)) for batch in loaded.batches), loaded.length)

    def close(self) -> None:
        shutil.rmtree(self._folder)

"""Training in PyTorch. `modes` says how a forward pass is run and watched."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from harness.adapter import SAVED_LAYER, Epoch, Feed, Job, Record, Samples, Step, weights_of
from harness.adapter.layers import build_layers
from harness.adapter.stepping import SteppingTrainer

from . import cuda, gaps, layouts, loading
from .dialects import EAGER, EXPORTED
from .rows import ROWS
from .saving import LoadedModel, save_model
from .tensors import TORCH, to_tensor
from .updates import Updater

_STATE = "state.pt"


def _applied(source: str, tensor: Any) -> Any:
    return eval(source.format("tensor"), {"torch": torch, "tensor": tensor})


class TorchTrainer(SteppingTrainer):
    framework = TORCH
    dialect = EAGER
    updaters: list[Updater | None]

    def __init__(self, job: Job, *wrap: Any) -> None:
        super().__init__(job, *wrap)
        case, stage = job.case, job.stage
        gaps.check_autocast(job)
        torch.set_default_dtype(getattr(torch, case.dtype))
        with torch.device(job.device):
            self.layers = build_layers(case, job.whole_graph(), ROWS, self.held, torch=torch)
        if job.device != "cpu":
            cuda.keep_recurrent_in_training(self.layers.values())
        for path in self.held.tensors:
            self._assign(path, to_tensor(job.weights[path], job.device))
        if stage.load and stage.load.save.kind == "model":
            self._load_model()
        self.updaters = [
            Updater(job, each.optimizer, self.held) if each.optimizer else None for each in stage.objectives
        ]
        if stage.load and stage.load.save.kind != "model":
            self._load_state()

    def step(self, step: Step, feeds: Sequence[Feed]) -> Record:
        with gaps.as_unsupported(self.job):
            return super().step(step, feeds)

    @contextlib.contextmanager
    def forward_context(self) -> Iterator[None]:
        with torch.set_grad_enabled(not self.job.case.inference), self._autocast():
            yield

    def scaled(self, step: Step, loss: Any) -> Any:
        updater = self.updaters[step.objective]
        return updater.scaler.scale(loss) if updater and updater.scaler else loss

    def laid_out(self, tensor: Any) -> Any:
        return _applied(layouts.input_source(self.job.case.layout, tensor.ndim), tensor)

    def epoch(self, samples: Samples, order: Sequence[int]) -> Epoch:
        assert self.job.stage.loader
        return loading.epoch(self.job.stage.loader, samples, order)

    def save(self, folder: Path) -> None:
        case, save = self.job.case, self.job.stage.save
        assert save
        if save.output:
            graph = self.job.saved_part(save.output)
            model, source = TORCH.build(self.job, self.layers, graph, [save.output], EXPORTED)
            specs = [case.specs[name] for name in source.inputs]
            examples = [to_tensor(np.zeros(spec.shape, spec.dtype), self.job.device) for spec in specs]
            dynamic = [bool(spec.shape) for spec in specs]
            tensors = {path: self.held.tensors[path][0] for path in weights_of(graph)}
            with self._autocast():
                save_model(model, examples, dynamic, tensors, folder, save)
            return
        state: dict[str, Any] = {"layers": {name: layer.state_dict() for name, layer in self.layers.items()}}
        if save.kind == "checkpoint":
            state["training"] = [part.state_dict() for part in self._training_state()]
        torch.save(state, folder / _STATE)

    def close(self) -> None:
        torch.set_default_dtype(torch.float32)

    def _autocast(self) -> Any:
        dtype = self.job.case.autocast
        return torch.autocast(self.job.device, getattr(torch, dtype)) if dtype else contextlib.nullcontext()

    def _training_state(self) -> list[Any]:
        return [part for each in self.updaters if each for part in (each.optimizer, each.schedule, each.scaler) if part]

    def _assign(self, path: str, value: Any) -> None:
        (tensor,) = self.held.tensors[path]
        with torch.no_grad():
            # Behind a cast, a weight has another dtype than the case.
            filled = tensor.data.to(value.dtype).copy_(value)
        tensor.data = _applied(layouts.weight_source(self.job.case.layout, tensor.ndim), filled)

    def _load_model(self) -> None:
        load, folder = self.job.stage.load, self.job.load_from
        assert load and folder
        loaded = LoadedModel(folder, load.save)
        if load.kind == "model":
            self.layers[SAVED_LAYER] = loaded
        for path, tensor in loaded.tensors.items():
            if load.kind == "model":
                self.held.add(path, [tensor])
            else:
                self._assign(path, tensor)

    def _load_state(self) -> None:
        load, folder = self.job.stage.load, self.job.load_from
        assert load and folder
        state = torch.load(folder / _STATE)
        for name, layer in self.layers.items():
            layer.load_state_dict(state["layers"][name])
        if load.kind == "checkpoint":
            for part, saved in zip(self._training_state(), state["training"], strict=True):
                part.load_state_dict(saved)

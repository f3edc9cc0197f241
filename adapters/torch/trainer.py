"""Training in PyTorch. `modes` says how a forward pass is run and watched."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from harness.adapter import SAVED_LAYER, Epoch, Feed, Graph, Job, Record, Samples, Step, Trace, Trainer
from harness.case.graph import weights_of
from harness.ops.arrays import Array

from ..layers import Weights, build_layers
from ..source import Dialect, Source, Taps, write_model
from . import loading
from .rows import ROWS
from .saving import LoadedModel, save_model
from .tensors import to_numpy, to_tensor
from .updates import Updater, gradient_of

EAGER = Dialect("torch.nn.Module", ROWS)
EXPORTED = Dialect("torch.nn.Module", ROWS, "torch.cond({condition}, {then}, {otherwise})")
_STATE = "state.pt"


def _alone(model: Any) -> Any:
    return model


class TorchTrainer(Trainer):
    def __init__(self, job: Job, wrap: Callable[[Any], Any] = _alone) -> None:
        """`wrap` is applied to each model before it runs; data-parallel ranks use it."""
        self.job, self.wrap = job, wrap
        case, stage = job.case, job.stage
        torch.set_default_dtype(getattr(torch, case.dtype))
        self._held = Weights(case)
        graph = tuple(item for index in range(len(stage.objectives)) for item in job.graph(index))
        with torch.device(job.device):
            self._layers = build_layers(case, graph, ROWS, self._held, torch=torch)
        for path in self._held.tensors:
            self._assign(path, to_tensor(job.weights[path], job.device))
        if stage.load and stage.load.save.kind == "model":
            self._load_model()
        self._updaters = [
            each.optimizer and Updater(case, each.optimizer, self._held) for each in stage.objectives
        ]
        if stage.load and stage.load.save.kind != "model":
            self._load_state()

    @abstractmethod
    def forward(self, step: Step, inputs: dict[str, Any]) -> tuple[dict[str, Any], Callable[[], Trace]]:
        """The job's outputs, and a function that gives the trace once the backward pass has run."""

    def build(
        self, graph: Graph, outputs: Sequence[str], dialect: Dialect, taps: Taps, step: Step | None
    ) -> tuple[Any, Source]:
        needing = self.job.case.needing_gradient(step) if step else ()
        source = write_model(self.job.case, graph, outputs, dialect, taps, needing)
        return source.load(torch=torch)([self._layers[name] for name in source.layers]), source

    def step(self, step: Step, feeds: Sequence[Feed]) -> Record:
        (feed,), job = feeds, self.job
        parameters = [path for path in job.stage.parameters if path in self._held.tensors]
        for path in parameters:
            for tensor in self._held.tensors[path]:
                tensor.requires_grad_(path in step.trainable)
        inputs = {
            name: to_tensor(value, job.device).requires_grad_(job.case.inputs[name].requires_grad)
            for name, value in feed.inputs.items()
        }
        outputs, finish = self.forward(step, inputs)
        loss = outputs[job.outputs(step.objective)[0]]
        if loss.requires_grad:
            loss.backward(None if feed.upstream is None else to_tensor(feed.upstream, job.device))
        trace = finish()
        trace.values |= {
            path: to_numpy(tensor) for path, tensor in outputs.items() if path not in trace.values
        }
        trace.values |= {name: to_numpy(tensor) for name, tensor in inputs.items()}
        trace.gradients |= {name: gradient_of(tensor) for name, tensor in inputs.items()}
        record = Record([trace], {path: self._held.read(path, gradient_of) for path in parameters})
        updater = self._updaters[step.objective]
        if updater and step.updates:
            job.announce(None, "update")
            updater.update(step, record)
            record.optimizer_state = updater.state()
        if step.updates or not updater:
            for layer in self._layers.values():
                layer.zero_grad()
        return record

    def weights(self) -> dict[str, Array]:
        return {path: self._held.read(path, to_numpy) for path in self._held.tensors}

    def epoch(self, samples: Samples, order: Sequence[int]) -> Epoch:
        assert self.job.stage.loader
        return loading.epoch(self.job.stage.loader, samples, order)

    def save(self, folder: Path) -> None:
        case, save = self.job.case, self.job.stage.save
        assert save
        if save.output:
            graph = self.job.saved_part(save.output)
            model, source = self.build(graph, [save.output], EXPORTED, "none", None)
            specs = [case.specs[name] for name in source.inputs]
            examples = [to_tensor(np.zeros(spec.shape, spec.dtype), self.job.device) for spec in specs]
            dynamic = [bool(spec.shape) for spec in specs]
            tensors = {path: self._held.tensors[path][0] for path in weights_of(graph)}
            save_model(model, examples, dynamic, tensors, folder, save)
            return
        state: dict[str, Any] = {"layers": {name: layer.state_dict() for name, layer in self._layers.items()}}
        if save.kind == "checkpoint":
            state["training"] = [part.state_dict() for part in self._training_state()]
        torch.save(state, folder / _STATE)

    def close(self) -> None:
        torch.set_default_dtype(torch.float32)

    def _training_state(self) -> list[Any]:
        return [part for each in self._updaters if each for part in (each.optimizer, each.schedule) if part]

    def _assign(self, path: str, value: Any) -> None:
        (tensor,) = self._held.tensors[path]
        with torch.no_grad():
            tensor.copy_(value)

    def _load_model(self) -> None:
        load, folder = self.job.stage.load, self.job.load_from
        assert load and folder
        loaded = LoadedModel(folder, load.save)
        if load.kind == "model":
            self._layers[SAVED_LAYER] = loaded
        for path, tensor in loaded.tensors.items():
            if load.kind == "model":
                self._held.add(path, [tensor])
            else:
                self._assign(path, tensor)

    def _load_state(self) -> None:
        load, folder = self.job.stage.load, self.job.load_from
        assert load and folder
        state = torch.load(folder / _STATE)
        for name, layer in self._layers.items():
            layer.load_state_dict(state["layers"][name])
        if load.kind == "checkpoint":
            for part, saved in zip(self._training_state(), state["training"], strict=True):
                part.load_state_dict(saved)

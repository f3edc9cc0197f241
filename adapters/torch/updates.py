"""One of a case's optimizers, with its schedule, clipping and loss scaling, as PyTorch objects."""

from typing import Any

import torch

from harness.adapter import Case, Job, Optimizer, Record, Step, UnsupportedError, all_nodes
from harness.adapter.layers import Weights

from .optimizers import clip_source, optimizer_source, scaler_source, schedule_source
from .tensors import TORCH, to_numpy


class Updater:
    def __init__(self, job: Job, optimizer: Optimizer, weights: Weights) -> None:
        _check_sparse(job.case, optimizer)
        self._optimizer, self._weights = optimizer, weights
        groups = [{"params": weights.tensors_of(group.parameters)} | dict(group.rule) for group in optimizer.groups]
        source = optimizer_source(optimizer.rule).format(parameters="groups", lr=optimizer.rule.lr)
        self.optimizer = eval(source, {"torch": torch, "groups": groups})
        self.schedule: Any = None
        if optimizer.schedule:
            source = schedule_source(optimizer.schedule).format(optimizer="optimizer")
            self.schedule = eval(source, {"torch": torch, "optimizer": self.optimizer})
        self.scaler: Any = None
        if optimizer.loss_scale:
            self.scaler = eval(scaler_source(optimizer, job.device), {"torch": torch})

    def update(self, step: Step, record: Record) -> None:
        optimizer, weights = self._optimizer, self._weights
        if step.lr is not None:
            for group, settings in zip(optimizer.groups, self.optimizer.param_groups, strict=True):
                settings["lr"] = optimizer.base_rate(group, step.lr)
        tensors = [tensor for tensor in weights.tensors_of(optimizer.parameters) if tensor.grad is not None]
        if self.scaler and not tensors:
            raise UnsupportedError("PyTorch's GradScaler takes no step at which no parameter has a gradient")
        if optimizer.clip:
            if self.scaler:
                self.scaler.unscale_(self.optimizer)
            if tensors:
                eval(clip_source(optimizer.clip).format(parameters="tensors"), {"torch": torch, "tensors": tensors})
            record.clipped = {
                path: weights.read(path, TORCH.gradient) for path in weights.present(optimizer.parameters)
            }
        if self.scaler:
            self.scaler.step(self.optimizer)
            self.scaler.update()
            record.loss_scale = self.scaler.get_scale()
        else:
            self.optimizer.step()
        if self.schedule:
            self.schedule.step()

    def state(self) -> dict[str, dict[str, Any]]:
        found: dict[str, dict[str, Any]] = {}
        for group in self._optimizer.groups:
            for path in self._weights.present(group.parameters):
                kept = self.optimizer.state.get(self._weights.tensors[path][0], {})
                found[path] = {name: to_numpy(kept[name]) for name in group.rule.initial_state() if name in kept}
        return found


def _check_sparse(case: Case, optimizer: Optimizer) -> None:
    tables = {node.weights["weight"] for node in all_nodes(case.model) if node.op.arguments.get("sparse")}
    for group in optimizer.groups:
        if tables.isdisjoint(group.parameters):
            continue
        if group.rule.name not in ("sgd", "adagrad") or group.rule.arguments["weight_decay"]:
            raise UnsupportedError("PyTorch takes a sparse gradient in SGD and Adagrad only, without weight decay")
        if "fused" in group.rule.arguments:
            raise UnsupportedError("PyTorch's fused optimizers take no sparse gradient")
        if optimizer.clip:
            raise UnsupportedError("PyTorch cannot clip a sparse gradient")

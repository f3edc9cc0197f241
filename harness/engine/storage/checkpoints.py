"""Weights alone, and checkpoints that add the optimizers. A file from one mode loads in the other."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from harness.errors import InputError
from harness.ops import SparseRows
from harness.ops.arrays import Array, HostArray, namespace

from ..checks import spec_of
from ..layer import Layer
from ..optimizers import Optimizer
from ..static.executor import Scope
from ..static.program import Program
from ..tensor import Weight
from ..update import Gradients, Store
from . import files
from .folder import PROGRAM_FILE, read_model, write_arrays
from .models import PathLike

Model: TypeAlias = Layer | Program | Mapping[str, Weight]
"""What names the weights. Their values are in the scope if one is given, else in the weights themselves."""


def save_parameters(path: PathLike, model: Model, scope: Scope | None = None) -> None:
    """Save every parameter and buffer in one safetensors file."""
    write_arrays(Path(path), _values(_named(model, scope), scope), {})


def load_parameters(
    path: PathLike,
    model: Model,
    scope: Scope | None = None,
    *,
    program_file: str = PROGRAM_FILE,
    partial: bool = False,
) -> None:
    """Load weights by name from a parameter file, a checkpoint, or the folder of a saved model.

    It is an error for one to be missing there, unless `partial`. After an error, nothing has changed.
    """
    path, weights = Path(path), _named(model, scope)
    arrays = read_model(path, program_file)[1] if path.is_dir() else files.unpacked(files.read(path), path)[0]
    if partial:
        weights = {name: weight for name, weight in weights.items() if name in arrays}
    _check_fit(path, arrays, _values(weights, scope))
    _assign(weights, arrays, scope)


def save_checkpoint(
    path: PathLike, model: Model, optimizers: Optimizer | Sequence[Optimizer], scope: Scope | None = None
) -> None:
    """Save the weights, and each optimizer's state, rates, counts, loss scale and accumulated gradients."""
    weights, listed = _named(model, scope), _listed(optimizers)
    arrays = _values(weights, scope)
    for number, optimizer in enumerate(listed):
        updater, store = optimizer.bound(scope)
        arrays |= {label: store[key] for label, key in _state_keys(number, optimizer, weights, scope).items()}
        if updater.is_accumulating(store):
            for label, grad in zip(
                _labels(number, optimizer, weights), store[updater.key("gradients")].summed, strict=True
            ):
                if isinstance(grad, SparseRows):
                    arrays |= {f"{label}/grad rows": grad.rows, f"{label}/grad": grad.values}
                elif grad is not None:
                    arrays[f"{label}/grad"] = grad
    write_arrays(Path(path), arrays, {"optimizers": [each.rule.name for each in listed]})


def load_checkpoint(
    path: PathLike, model: Model, optimizers: Optimizer | Sequence[Optimizer], scope: Scope | None = None
) -> None:
    """Go on exactly where `save_checkpoint` left off. After an error, nothing has changed."""
    path, weights, listed = Path(path), _named(model, scope), _listed(optimizers)
    arrays, notes = files.unpacked(files.read(path), path)
    rules = [optimizer.rule.name for optimizer in listed]
    if notes.get("optimizers") != rules:
        raise InputError(f"{path} holds the optimizers {notes.get('optimizers', [])}, not {rules}")
    _check_fit(path, arrays, _values(weights, scope))
    changes: list[tuple[Store, Store]] = []
    for number, optimizer in enumerate(listed):
        updater, store = optimizer.bound(scope)
        keys = _state_keys(number, optimizer, weights, scope)
        _check_fit(path, arrays, {label: store[key] for label, key in keys.items()})
        change: Store = {key: _like(store[key], arrays[label]) for label, key in keys.items()}
        labels, present = (
            _labels(number, optimizer, weights),
            {weight: name for name, weight in weights.items()},
        )
        homes = [each.data if scope is None else scope.values[present[each]] for each in optimizer.parameters]
        grads = [_gradient(arrays, label, home) for label, home in zip(labels, homes, strict=True)]
        changes.append((store, change | {updater.key("gradients"): Gradients(grads)}))
    _assign(weights, arrays, scope)
    for store, change in changes:
        store.update(change)


def _named(model: Model, scope: Scope | None) -> Mapping[str, Weight]:
    if isinstance(model, Program) and scope is None:
        raise InputError("a program's weights are in a scope; pass the executor's")
    return model.named_weights() if isinstance(model, Layer | Program) else model


def _listed(optimizers: Optimizer | Sequence[Optimizer]) -> Sequence[Optimizer]:
    return [optimizers] if isinstance(optimizers, Optimizer) else optimizers


def _values(weights: Mapping[str, Weight], scope: Scope | None) -> dict[str, Array]:
    return {name: weight.data if scope is None else scope[name] for name, weight in weights.items()}


def _assign(weights: Mapping[str, Weight], arrays: Mapping[str, HostArray], scope: Scope | None) -> None:
    for name, weight in weights.items():
        if scope is None:
            weight.assign(arrays[name])
        else:
            scope[name] = arrays[name]


def _check_fit(path: Path, arrays: Mapping[str, HostArray], present: Mapping[str, Any]) -> None:
    for name, value in present.items():
        if name not in arrays:
            raise InputError(f"{path} has no {name!r}")
        needed = spec_of(value if hasattr(value, "dtype") else np.asarray(value))
        if arrays[name].shape != needed.shape or arrays[name].dtype != needed.dtype:
            raise InputError(f"{path} has {name!r} as {arrays[name].dtype}{list(arrays[name].shape)}, not {needed}")


def _labels(number: int, optimizer: Optimizer, weights: Mapping[str, Weight]) -> list[str]:
    """The prefix in the file of what an optimizer keeps for each parameter."""
    names = {weight: name for name, weight in weights.items()}
    if any(parameter not in names for parameter in optimizer.parameters):
        raise InputError("an optimizer trains a parameter that is not in the model")
    return [f"optimizer {number}/{names[parameter]}" for parameter in optimizer.parameters]


def _state_keys(
    number: int, optimizer: Optimizer, weights: Mapping[str, Weight], scope: Scope | None
) -> dict[str, str]:
    """For each name in the file, the key in the optimizer's store."""
    updater, _ = optimizer.bound(scope)
    counts = ("calls", "updates", *(("scale", "streak") if updater.loss_scale else ()))
    keys = {f"optimizer {number}/{count}": updater.key(count) for count in counts}
    for label, held in zip(_labels(number, optimizer, weights), updater.keys, strict=True):
        keys |= {f"{label}/{name}": key for name, key in {**held.state, "step": held.step, "lr": held.rate}.items()}
    return keys


def _like(present: Any, saved: HostArray) -> Any:
    return namespace(present).asarray(saved) if hasattr(present, "dtype") else saved.item()


def _gradient(arrays: Mapping[str, HostArray], label: str, parameter: Array) -> Array:
    if f"{label}/grad" not in arrays:
        return None
    values = _like(parameter, arrays[f"{label}/grad"])
    if f"{label}/grad rows" not in arrays:
        return values
    return SparseRows(_like(parameter, arrays[f"{label}/grad rows"]), values, parameter.shape[0])

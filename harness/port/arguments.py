"""Checks what the user passes to `check_parity`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from harness.adapter.models import Given
from harness.errors import InputError, unknown_name
from harness.ops.dtypes import FLOATS
from harness.support.pytree import leaves, replaced

from .framework import framework_of

_MODES = {"train": True, "eval": False, None: None}


@dataclass(frozen=True)
class Batch:
    """Trees of `Given`s and plain values."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    targets: tuple[Any, ...]

    @property
    def inputs(self) -> dict[str, Given]:
        return _labelled("inputs", self.args) | _labelled("keywords", dict(self.kwargs))

    @property
    def tensors(self) -> dict[str, Given]:
        """The inputs and the targets, by labels such as `inputs[0]`."""
        return self.inputs | _labelled("targets", self.targets)

    def mapped(self, change: Callable[[str, Given], Any]) -> "Batch":
        """A tensor that is given twice stays one."""
        changes: dict[int, Any] = {}
        for label, given in self.tensors.items():
            if id(given) not in changes:
                changes[id(given)] = change(label, given)
        return Batch(*replaced((self.args, dict(self.kwargs), self.targets), changes))


def _labelled(name: str, tree: Any) -> dict[str, Given]:
    return {name + label: leaf for label, leaf in leaves(tree, lambda node: isinstance(node, Given)).items()}


def training_flag(mode: str | None) -> bool | None:
    if mode not in _MODES:
        raise InputError(unknown_name("mode", mode, ("train", "eval")))
    return _MODES[mode]


def for_both(name: str, given: Any) -> tuple[Any, Any]:
    """An argument that is one value for both sides, or a pair."""
    if not isinstance(given, tuple | list):
        return given, given
    if len(given) != 2 or any(value is None for value in given):
        raise InputError(f"{name} must be a pair: the reference's, then the port's")
    return given[0], given[1]


def _is_tensor(node: Any) -> bool:
    return isinstance(node, np.ndarray) or (hasattr(node, "detach") and hasattr(node, "dtype"))


def _given(tensor: Any) -> Given:
    if not isinstance(tensor, np.ndarray):
        if (kind := framework_of(tensor)) is None or not kind.is_tensor(tensor):
            raise InputError(f"inputs and targets cannot hold a {type(tensor).__name__}")
        return kind.given(tensor)
    name = tensor.dtype.name
    if (tensor.dtype.kind not in "biufc" and name not in FLOATS) or not tensor.size:
        raise InputError(f"inputs and targets must hold numbers, but one is {tensor.dtype}{list(tensor.shape)}")
    return Given(tensor.astype(np.float32) if name in FLOATS and FLOATS[name].is_half else tensor, name)


def arguments_of(inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(inputs, Mapping):
        return (), dict(inputs)
    return tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,), {}


def batch_of(inputs: Any, targets: Any) -> Batch:
    targets = () if targets is None else tuple(targets) if isinstance(targets, tuple | list) else (targets,)
    tree = *arguments_of(inputs), targets
    batch = Batch(*replaced(tree, {id(each): _given(each) for each in leaves(tree, _is_tensor).values()}))
    if not batch.inputs:
        raise InputError(
            "inputs must hold a tensor or a NumPy array: give one, a tuple of arguments or a dict of keywords"
        )
    return batch


def batches_of(
    inputs: Any, targets: Any, batches: Iterable[Any] | None, port_inputs: Any, steps: int | None
) -> list[tuple[Batch, Batch]]:
    """The reference's batch and the port's, for each step that has its own."""
    if steps is not None and (not isinstance(steps, int) or steps < 1):
        raise InputError(f"steps must be a whole number, at least 1, but is {steps!r}")
    if (inputs is None) == (batches is None) or (batches is not None and targets is not None):
        raise InputError("give either inputs, with targets if the loss takes any, or batches")
    if batches is not None and port_inputs is not None and not callable(port_inputs):
        raise InputError("with batches, port_inputs must be a function of the reference's inputs")
    result = []
    for entry in [(inputs, targets)] if batches is None else islice(batches, steps):
        if not isinstance(entry, tuple | list) or len(entry) not in (1, 2):
            raise InputError("each of batches must be (inputs, targets), or (inputs,)")
        own_targets = entry[1] if len(entry) == 2 else None
        batch, (args, kwargs) = batch_of(entry[0], own_targets), arguments_of(entry[0])
        own = port_inputs(*args, **kwargs) if callable(port_inputs) else port_inputs
        result.append((batch, batch if own is None else batch_of(own, own_targets)))
    if not result:
        raise InputError("batches is empty")
    return result

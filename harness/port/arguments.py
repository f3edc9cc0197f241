"""Check what the user passes to `check_parity`."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

import numpy as np

from harness.errors import InputError, unknown_name
from harness.support.pytree import leaves, replaced

from .passes import Batch

_MODES = {"train": True, "eval": False, None: None}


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


def _as_numpy(tree: Any) -> Any:
    tensors = leaves(tree, lambda node: hasattr(node, "detach")).values()
    return replaced(tree, {id(tensor): np.asarray(tensor.detach().cpu().numpy()) for tensor in tensors})


def batch_of(inputs: Any, targets: Any) -> Batch:
    inputs, targets = _as_numpy(inputs), _as_numpy(() if targets is None else targets)
    arrays = leaves((inputs, targets), lambda node: isinstance(node, np.ndarray)).values()
    if not leaves(inputs, lambda node: isinstance(node, np.ndarray)):
        raise InputError("inputs must hold a NumPy array: give an array, a tuple of arguments or a dict of keywords")
    for array in arrays:
        if array.dtype.kind not in "biuf" or not array.size:
            raise InputError(f"inputs and targets must hold real numbers, but one is {array.dtype}{list(array.shape)}")
    targets = tuple(targets) if isinstance(targets, tuple | list) else (targets,)
    if isinstance(inputs, Mapping):
        return Batch((), inputs, targets)
    return Batch(tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,), {}, targets)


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
        batch = batch_of(entry[0], entry[1] if len(entry) == 2 else None)
        own = port_inputs(*batch.args, **batch.kwargs) if callable(port_inputs) else port_inputs
        result.append((batch, batch if own is None else batch_of(own, batch.targets)))
    if not result:
        raise InputError("batches is empty")
    return result

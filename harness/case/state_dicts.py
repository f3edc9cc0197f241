"""Starts a case's weights from a framework's state dict."""

import dataclasses
import re
from collections.abc import Iterator, Mapping

import numpy as np

from harness.errors import unknown_name
from harness.graph.nodes import all_nodes
from harness.ops.arrays import HostArray
from harness.support.documents import DocumentError

from .data_error import DataError
from .files import DataFiles
from .nodes import GraphBuilder
from .sources import Fixed

_WRAPPERS = re.compile(r"(module\.|_orig_mod\.)*")
"""What DistributedDataParallel and torch.compile put before each name."""
_COUNTER = "num_batches_tracked"
_PADDLE_SLOTS = {"_mean": "running_mean", "_variance": "running_var", "_weight": "weight", "scale": "weight"}
_PADDLE_CELL = re.compile(r"(.+)\.\d+\.cell(_fw|_bw)?\.(weight|bias)_(ih|hh)")
"""A recurrent layer lists each weight a second time, under its cell."""


def read_weights(name: str, files: DataFiles, built: GraphBuilder) -> list[str]:
    """Start the weights that the file holds from there, and give a note on those that it lacks."""
    try:
        state = files.weights(name)
        if not state.tensors:
            raise DataError(f"the weights file {name} holds no tensors")
        tensors = _from_paddle(state.tensors, built) if state.is_paddle else state.tensors.items()
        found: dict[str, HostArray] = {}
        for key, values in tensors:
            if path := _path_of(key, built, name):
                _check_fit(path, values, built, name)
                if path in found and not np.array_equal(found[path], values, equal_nan=True):
                    raise DataError(f"{name} gives {path} twice, with different values, the second time as {key!r}")
                found[path] = values
        if not found:
            raise DataError(f"the weights file {name} holds no weight of the model")
    except DataError as error:
        raise DocumentError(("weights",), str(error)) from None
    for path, values in found.items():
        source = Fixed(values, dtype=built.specs[path].dtype)
        built.weights[path] = dataclasses.replace(built.weights[path], source=source)
    rest = [path for path in built.weights if path not in found]
    return [f"{name} lacks {len(rest)} of {len(built.weights)} weights, such as {rest[0]}"] if rest else []


def _path_of(key: str, built: GraphBuilder, name: str) -> str | None:
    """None for PyTorch's count of batches, which no op here reads."""
    for given in (key, _WRAPPERS.sub("", key, count=1)):
        if (path := built.aliases.get(given, given)) in built.weights:
            return path
    if key.rpartition(".")[2] == _COUNTER:
        return None
    raise DataError(f"{name} holds an {unknown_name('weight', key, built.weights)}")


def _check_fit(path: str, values: HostArray, built: GraphBuilder, name: str) -> None:
    spec = built.specs[path]
    if values.shape != spec.shape:
        hint = "; weights are laid out as in torch.nn, so transpose it" * (values.shape[::-1] == spec.shape)
        raise DataError(f"{path} is {spec}, but {name} holds the shape {list(values.shape)}{hint}")
    if values.dtype.itemsize > np.dtype(spec.dtype).itemsize:
        with np.errstate(over="ignore"):
            if np.any(np.isinf(values.astype(spec.dtype)) & np.isfinite(values)):
                raise DataError(f"{path} is {spec}, but {name} holds values that are too large for that")


def _from_paddle(tensors: Mapping[str, HostArray], built: GraphBuilder) -> Iterator[tuple[str, HostArray]]:
    """With the names and the layout of torch.nn."""
    ops = {node.layer: node.op.name for node in all_nodes(tuple(built.top.nodes))}
    for key, values in tensors.items():
        if (cell := _PADDLE_CELL.fullmatch(key)) and f"{cell[1]}.weight_ih_l0" in tensors:
            continue
        layer, _, slot = key.rpartition(".")
        is_transposed = ops.get(layer) == "linear" and slot == "weight"
        yield f"{layer}.{_PADDLE_SLOTS.get(slot, slot)}" if layer else key, values.T if is_transposed else values

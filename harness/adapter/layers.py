"""A framework's built layers, and the case's weights inside them."""

import inspect
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from harness.case.model import Case
from harness.errors import UnsupportedError
from harness.graph.nodes import SAVED_LAYER, Graph, all_nodes
from harness.ops import SparseRows
from harness.ops.arrays import HostArray

from .source import spell_layers
from .spelling import WeightLayout
from .table import Row

__all__ = ["Weights", "build_layers", "set_training"]


class Weights:
    """The framework's tensors for each of the case's weights, and the way between the two layouts."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self.tensors: dict[str, list[Any]] = {}
        """Most weights are one tensor; a framework may keep one in several parts."""
        self.transposed: dict[str, bool] = {}

    def add(self, path: str, tensors: list[Any], transposed: bool = False) -> None:
        self.tensors[path] = tensors
        self.transposed[path] = transposed

    def present(self, paths: Iterable[str]) -> list[str]:
        """A stage that loads a model lacks the weights that neither the model nor its loss needs."""
        return [path for path in paths if path in self.tensors]

    def tensors_of(self, paths: Iterable[str]) -> list[Any]:
        return [tensor for path in self.present(paths) for tensor in self.tensors[path]]

    def parts(self, path: str, value: HostArray) -> Iterator[tuple[Any, HostArray]]:
        """Each tensor of a weight, with its part of `value`."""
        tensors = self.tensors[path]
        for tensor, part in zip(tensors, np.split(value, len(tensors)) if value.ndim else [value], strict=True):
            yield tensor, np.array(part.T if self.transposed[path] else part, order="C").reshape(tensor.shape)

    def read(self, path: str, get: Callable[[Any], Any]) -> Any:
        """What `get` gives for each tensor of a weight (its value, gradient or state), in the case's layout."""
        parts = [get(tensor) for tensor in self.tensors[path]]
        if any(part is None for part in parts):
            return None
        if isinstance(parts[0], SparseRows):
            return parts[0]
        parts = [part.T if self.transposed[path] else part for part in parts]
        whole = parts[0] if len(parts) == 1 else np.concatenate(parts)
        spec = self._case.specs[path]
        # A wrong size is left as it is, for the referee to report.
        return np.asarray(whole.reshape(spec.shape), order="C") if whole.size == spec.size else whole


def build_layers(case: Case, graph: Graph, rows: Mapping[str, Row], weights: Weights, **names: Any) -> dict[str, Any]:
    """Build a graph's layers, tie what the case ties, and add their tensors to `weights`.

    `names` are the modules that the spellings use.
    """
    spellings = spell_layers(case, graph, rows)
    layers: dict[str, Any] = {}
    for node in all_nodes(graph):
        spelling = spellings[node.layer]
        for argument, target in spelling.recent_arguments.items():
            if argument not in inspect.signature(eval(target, dict(names))).parameters:
                raise UnsupportedError(f"in this release, {target} has no argument `{argument}`")
        if node.layer in layers or node.layer == SAVED_LAYER or spelling.make is None:
            continue
        layer = layers[node.layer] = eval(spelling.make, dict(names))
        for name, path in node.weights.items():
            stored = spelling.stored.get(name, WeightLayout((name,)))
            if path not in weights.tensors:
                tensors = [operator.attrgetter(attribute)(layer) for attribute in stored.attributes]
                weights.add(path, tensors, stored.transposed)
                continue
            if not spelling.takes_tied_weights:
                raise UnsupportedError(f"this framework's {node.op.name} layer cannot take the tied weight {path}")
            if stored.transposed != weights.transposed[path]:
                raise UnsupportedError(f"the layers that share {path} keep it in different layouts")
            for attribute, tensor in zip(stored.attributes, weights.tensors[path], strict=True):
                owner, _, leaf = attribute.rpartition(".")
                setattr(operator.attrgetter(owner)(layer) if owner else layer, leaf, tensor)
    return layers


def set_training(model: Any, training: bool) -> None:
    # Before Paddle 3.3, `train` takes no argument.
    if training:
        model.train()
    else:
        model.eval()

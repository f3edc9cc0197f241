"""The shape and dtype of each tensor of a graph."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from harness.ops import ShapeError, Spec
from harness.ops.arrays import Array

from .nodes import Graph, Node, Opaque, all_nodes, free_inputs, weights_of


@dataclass(frozen=True)
class Tensors:
    specs: Mapping[str, Spec]
    inputs: tuple[str, ...]
    parameters: tuple[str, ...]
    buffers: tuple[str, ...] = ()

    @classmethod
    def of(cls, graph: Graph, arrays: Mapping[str, Array]) -> "Tensors":
        """From the graph's inputs and weights, and the outputs of its opaque nodes."""
        specs = infer_specs(graph, {path: Spec(array.shape, array.dtype.name) for path, array in arrays.items()})
        buffers = dict.fromkeys(
            node.weights[name]
            for node in all_nodes(graph)
            for name, slot in node.op.slots(*(specs[path] for path in node.inputs)).items()
            if slot.is_buffer
        )
        parameters = tuple(path for path in weights_of(graph) if path not in buffers)
        return cls(specs, free_inputs(graph), parameters, tuple(buffers))


def infer_specs(graph: Graph, given: Mapping[str, Spec]) -> dict[str, Spec]:
    """`given`, and the spec of every node. A node's mask takes the shape of its input."""
    specs = dict(given)
    for item in graph:
        if isinstance(item, Node):
            if isinstance(item.op, Opaque):
                continue
            if (mask := mask_of(item.name)) in item.inputs:
                specs[mask] = Spec(specs[item.inputs[0]].shape, "bool")
            inputs = [specs[path] for path in item.inputs]
            try:
                inferred: Any = item.op.infer(*inputs)
                for path, spec in zip(item.outputs, inferred if item.further_outputs else [inferred], strict=True):
                    for weight in item.weights.values():
                        spec = spec.with_floats(specs[weight].dtype)
                    specs[path] = (
                        Spec(spec.shape, item.precision.storage.name) if item.precision and spec.is_float else spec
                    )
                for name, slot in item.op.slots(*inputs).items():
                    if slot.shape != specs[item.weights[name]].shape:
                        raise ShapeError(f"its {name} would need the shape {list(slot.shape)}")
            except ShapeError as error:
                raise ShapeError(f"node {item.name!r} ({item.op.name}): {error}") from None
        else:
            for block in (item.then, item.otherwise):
                specs = infer_specs(block.nodes, specs)
            specs[item.name] = specs[item.then.result]
    return specs


def mask_of(node: str) -> str:
    return f"{node}.mask"

"""The shape and dtype of each tensor of a graph."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from harness.ops import ShapeError, Spec
from harness.ops.arrays import Array
from harness.ops.precision import taken_as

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
    """`given`, and the spec of every node."""
    specs = dict(given)
    for item in graph:
        if isinstance(item, Node):
            if isinstance(item.op, Opaque):
                continue
            if (mask := mask_of(item.name)) in item.inputs:
                specs[mask] = Spec(specs[item.inputs[0]].shape, "bool")
            specs |= node_specs(item, specs)
        else:
            for block in (item.then, item.otherwise):
                specs = infer_specs(block.nodes, specs)
            specs[item.name] = specs[item.then.result]
    return specs


def input_specs(node: Node, specs: Mapping[str, Spec]) -> list[Spec]:
    """Those of a node's inputs, in the dtype that its op takes them in."""
    return taken_as([specs[path] for path in node.inputs], node.precision.storage.name if node.precision else None)


def node_specs(node: Node, specs: Mapping[str, Spec]) -> dict[str, Spec]:
    """Those of a node's outputs, from those of its operands."""
    storage = node.precision.storage.name if node.precision else None
    inputs, outputs = input_specs(node, specs), {}
    try:
        inferred: Any = node.op.infer(*inputs)
        for path, spec in zip(node.outputs, inferred if node.further_outputs else [inferred], strict=True):
            for weight in node.weights.values():
                spec = spec.with_floats(specs[weight].dtype)
            (outputs[path],) = taken_as([spec], storage)
        for name, slot in node.op.slots(*inputs).items():
            if slot.shape != specs[node.weights[name]].shape:
                raise ShapeError(f"its {name} would need the shape {list(slot.shape)}")
    except ShapeError as error:
        raise ShapeError(f"node {node.name!r} ({node.op.name}): {error}") from None
    return outputs


def mask_of(node: str) -> str:
    return f"{node}.mask"

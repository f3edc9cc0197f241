"""Shape inference over a graph."""

from collections.abc import Mapping

from harness.ops import ShapeError, Spec

from .graph import Graph, Node


def infer_specs(graph: Graph, given: Mapping[str, Spec]) -> dict[str, Spec]:
    """`given`, and the spec of every node. A node's mask takes the shape of its input."""
    specs = dict(given)
    for item in graph:
        if isinstance(item, Node):
            if (mask := mask_of(item.name)) in item.inputs:
                specs[mask] = Spec(specs[item.inputs[0]].shape, "bool")
            inputs = [specs[path] for path in item.inputs]
            try:
                specs[item.name] = item.op.infer(*inputs)
                for weight in item.weights.values():
                    specs[item.name] = specs[item.name].with_floats(specs[weight].dtype)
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

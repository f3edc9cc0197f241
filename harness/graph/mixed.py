"""Gives each node of a graph its precision, from the dtypes of the graph's inputs and weights."""

import dataclasses
from collections.abc import Callable, Mapping

from harness.ops import ShapeError, Spec
from harness.ops.casting import Cast
from harness.ops.dtypes import FLOATS
from harness.ops.precision import Autocast, common_dtype

from .nodes import Block, Branch, Graph, Node
from .precision import Precision
from .shapes import node_specs


def with_precisions(graph: Graph, given: Mapping[str, Spec], dtype: str, autocast: Autocast | None) -> Graph:
    """A node that stores and computes in `dtype` throughout, as most do, gets none."""
    specs = dict(given)

    def typed(node: Node) -> Node:
        node = dataclasses.replace(node, precision=_precision(node, specs, dtype, autocast))
        specs.update(node_specs(node, specs))
        return node

    def check(branch: Branch) -> None:
        first, second = specs[branch.then.result], specs[branch.otherwise.result]
        if first != second:
            raise ShapeError(f"the branches of {branch.name!r} give {first} and {second}; end one with a `cast`")
        specs[branch.name] = first

    return _mapped(graph, typed, check)


def in_float64(graph: Graph) -> Graph:
    """The same maths with no rounding: a cast between floats changes nothing."""

    def widened(node: Node) -> Node:
        is_cast = isinstance(node.op, Cast) and node.op.dtype in FLOATS
        return dataclasses.replace(node, op=Cast(dtype="float64") if is_cast else node.op, precision=None)

    return _mapped(graph, widened, lambda _: None)


def _precision(node: Node, specs: Mapping[str, Spec], dtype: str, autocast: Autocast | None) -> Precision | None:
    inputs, weights = ([specs[path] for path in paths] for paths in (node.inputs, node.weights.values()))
    own = common_dtype(node.op, inputs, autocast) or next((spec.dtype for spec in weights), None)
    if isinstance(node.op, Cast) and node.op.dtype in FLOATS:
        own = node.op.dtype
    dtypes = {own, *(spec.dtype for spec in (*inputs, *weights) if spec.is_float)}
    if own is None or (dtypes == {dtype} and not FLOATS[dtype].is_half):
        return None
    return Precision(FLOATS[own], FLOATS[own].compute, casts=bool(autocast and autocast.target(node.op)))


def _mapped(graph: Graph, change: Callable[[Node], Node], see: Callable[[Branch], None]) -> Graph:
    items: list[Node | Branch] = []
    for item in graph:
        if isinstance(item, Node):
            items.append(change(item))
            continue
        then, otherwise = (Block(_mapped(each.nodes, change, see), each.result) for each in (item.then, item.otherwise))
        items.append(branch := dataclasses.replace(item, then=then, otherwise=otherwise))
        see(branch)
    return tuple(items)

"""Builds a job's layers, each in the dtype of its weights."""

from collections.abc import Iterator
from typing import Any

from harness.adapter import Case, Graph, Job, Node, UnsupportedError, all_nodes
from harness.adapter.layers import Weights, build_layers

from .rows import ROWS
from .settings import import_paddle


def by_dtype(case: Case, graph: Graph) -> Iterator[tuple[str, tuple[Node, ...]]]:
    """Behind a cast, a weight has another dtype than the case."""
    nodes = list(all_nodes(graph))
    dtypes = [next((case.specs[path].dtype for path in node.weights.values()), case.dtype) for node in nodes]
    for dtype in dict.fromkeys(dtypes):
        yield dtype, tuple(node for node, own in zip(nodes, dtypes, strict=True) if own == dtype)


def built_layers(job: Job, weights: Weights) -> dict[str, Any]:
    paddle = import_paddle()
    layers: dict[str, Any] = {}
    try:
        for dtype, nodes in by_dtype(job.case, job.whole_graph()):
            paddle.set_default_dtype(dtype)
            layers |= build_layers(job.case, nodes, ROWS, weights, paddle=paddle)
    finally:
        paddle.set_default_dtype(job.case.dtype)
    for path, (tensor, *_) in weights.tensors.items():
        if (due := job.case.specs[path].dtype) in job.case.half_dtypes and "float32" in str(tensor.dtype).lower():
            raise UnsupportedError(f"Paddle keeps {path} in float32, not in {due}")
    return layers

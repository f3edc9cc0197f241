"""The adapter protocol, and all that an adapter needs to read a case."""

from harness.case.feeds import Samples
from harness.case.model import Case
from harness.case.training import Stage, Step
from harness.errors import SkippedError, UnsupportedError
from harness.graph import Feed, Optimizer, Record, Trace
from harness.graph.nodes import SAVED_LAYER, Block, Branch, Graph, Node, edge
from harness.ops import SparseRows

from .protocol import FEATURES, Adapter, Epoch, Job, Trainer
from .scene import Reading, Scene, numbers

__all__ = [
    "FEATURES",
    "SAVED_LAYER",
    "Adapter",
    "Block",
    "Branch",
    "Case",
    "Epoch",
    "Feed",
    "Graph",
    "Job",
    "Node",
    "Optimizer",
    "Reading",
    "Record",
    "Samples",
    "Scene",
    "SkippedError",
    "SparseRows",
    "Stage",
    "Step",
    "Trace",
    "Trainer",
    "UnsupportedError",
    "edge",
    "numbers",
]

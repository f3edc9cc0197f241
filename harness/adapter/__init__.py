"""The adapter protocol, and all that an adapter needs to read a case.

The submodules that have `__all__` are the toolkit, and are public too. The others are internal.
"""

from harness.case.feeds import Samples
from harness.case.model import Case
from harness.case.training import Loader, Save, Stage, Step
from harness.errors import SkippedError, UnsupportedError
from harness.graph import Feed, Optimizer, Record, Trace
from harness.graph.nodes import (
    SAVED_LAYER,
    Block,
    Branch,
    Graph,
    Node,
    all_nodes,
    edge,
    free_inputs,
    needed_for,
    needing_gradient,
    weights_of,
)
from harness.ops import SparseRows
from harness.ops.arrays import HostArray
from harness.results import Phase
from harness.support.scratch import scratch_folder

from .job import Job
from .protocol import EXECUTION_FEATURES, FEATURES, Adapter, Epoch, Trainer
from .scene import Reading, Scene, numbers

__all__ = [
    "EXECUTION_FEATURES",
    "FEATURES",
    "SAVED_LAYER",
    "Adapter",
    "Block",
    "Branch",
    "Case",
    "Epoch",
    "Feed",
    "Graph",
    "HostArray",
    "Job",
    "Loader",
    "Node",
    "Optimizer",
    "Phase",
    "Reading",
    "Record",
    "Samples",
    "Save",
    "Scene",
    "SkippedError",
    "SparseRows",
    "Stage",
    "Step",
    "Trace",
    "Trainer",
    "UnsupportedError",
    "all_nodes",
    "edge",
    "free_inputs",
    "needed_for",
    "needing_gradient",
    "numbers",
    "scratch_folder",
    "weights_of",
]

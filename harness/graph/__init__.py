"""Nodes, their precision, and a recording of the steps that ran them. Nothing here knows of case files."""

from .nodes import Branch, Node, Opaque, edge
from .optimizer import Group, Optimizer
from .precision import Precision
from .recording import CallSite, Conditions, Feed, Record, RecordedStep, Recording, Start, Trace, Update
from .shapes import Tensors

__all__ = [
    "Branch",
    "CallSite",
    "Conditions",
    "Feed",
    "Group",
    "Node",
    "Opaque",
    "Optimizer",
    "Precision",
    "Record",
    "RecordedStep",
    "Recording",
    "Start",
    "Tensors",
    "Trace",
    "Update",
    "edge",
]

"""Nodes, their precision, and a recording of the steps that ran them. Nothing here knows of case files."""

from .nodes import Block, Branch, Graph, Node, Opaque, edge
from .optimizer import Group, Optimizer
from .precision import Precision
from .recording import CallSite, Conditions, Feed, Record, RecordedStep, Recording, Start, Trace, Update
from .shapes import Tensors

__all__ = [
    "Block",
    "Branch",
    "CallSite",
    "Conditions",
    "Feed",
    "Graph",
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

"""How a PyTorch model is written, to run as it is or as a graph."""

from harness.adapter.source import Dialect

from .rows import ROWS

EAGER = Dialect("torch.nn.Module", ROWS)
EXPORTED = Dialect("torch.nn.Module", ROWS, "torch.cond({condition}, {then}, {otherwise})")

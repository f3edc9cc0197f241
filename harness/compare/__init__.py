"""Compares two recorded runs: their maths, their precision, and where a difference enters.

It knows no models and no processes. A run is a `Trace` of plain data.
"""

from .findings import maths_finding, precision_finding
from .maths import Mismatch, differences
from .trace import Quantity, Trace

__all__ = ["Mismatch", "Quantity", "Trace", "differences", "maths_finding", "precision_finding"]

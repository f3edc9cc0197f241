"""Float64 arrays that carry a bound on the rounding error of the same computation in a given precision.

The kernels run on them unchanged, so every op's allowance comes from its own definition.
"""

from .array import Bounded
from .functions import Arithmetic

__all__ = ["Arithmetic", "Bounded"]

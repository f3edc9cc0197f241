"""Facts about the float dtypes, for a process that has only NumPy."""

from typing import Any

import numpy as np

UNITS = {"bfloat16": 2.0**-8, "float16": 2.0**-11, "tf32": 2.0**-11, "float32": 2.0**-24, "float64": 2.0**-53}
"""The relative size of one rounding."""
HUGE = 1e30
"""Larger values are masks, whose size follows the dtype."""


def widened(array: Any) -> Any:
    """In float64. An array of uint16 holds the bits of bfloat16."""
    if array.dtype == np.uint16:
        array = np.asarray(array.astype(np.uint32) << 16).view(np.float32)
    return array.astype(np.float64, copy=False)

"""Facts about the float dtypes."""

import functools
from dataclasses import dataclass

# Importing it is what lets NumPy know bfloat16 by name.
import ml_dtypes  # noqa: F401
import numpy as np

from .arrays import Array


@dataclass(frozen=True)
class Dtype:
    name: str
    bits: int
    """Significant bits, the implied one included."""
    max_exponent: int
    wider: str | None
    """The dtype in which a run is repeated to see past this one's rounding."""

    @functools.cached_property
    def unit(self) -> float:
        """The largest relative error of one rounding."""
        return 2.0**-self.bits

    @functools.cached_property
    def smallest(self) -> float:
        """The smallest normal number."""
        return 2.0 ** (1 - self.max_exponent)

    @functools.cached_property
    def largest(self) -> float:
        return (2 - 2 * self.unit) * 2.0**self.max_exponent

    @functools.cached_property
    def is_half(self) -> bool:
        return self.bits < FLOAT32.bits

    @property
    def compute(self) -> "Dtype":
        """What a good kernel computes in, before it rounds once."""
        return FLOAT32 if self.is_half else self

    def half_ulp(self, values: Array) -> Array:
        """The largest error of rounding each value."""
        return np.ldexp(self.unit, np.frexp(np.fmax(np.abs(values), self.smallest))[1] - 1)

    def rounded(self, values: Array) -> Array:
        """As float64."""
        return np.asarray(values).astype(self.name).astype(np.float64)


BFLOAT16 = Dtype("bfloat16", 8, 127, "float64")
FLOAT16 = Dtype("float16", 11, 15, "float64")
FLOAT32 = Dtype("float32", 24, 127, "float64")
FLOAT64 = Dtype("float64", 53, 1023, None)
FLOATS = {dtype.name: dtype for dtype in (BFLOAT16, FLOAT16, FLOAT32, FLOAT64)}
"""The narrowest first."""
_BY_NUMPY_DTYPE = {np.dtype(name): dtype for name, dtype in FLOATS.items()}


def float_dtype(array: Array) -> Dtype | None:
    """None if it holds no floats. NumPy's own `kind` does not take bfloat16 for one."""
    return _BY_NUMPY_DTYPE.get(array.dtype)


def widened(array: Array) -> Array:
    """A half-precision array as float32, which holds it exactly and which all of NumPy takes. Others stay."""
    dtype = _BY_NUMPY_DTYPE.get(getattr(array, "dtype", None))  # type: ignore[arg-type]
    return array.astype(np.float32) if dtype and dtype.is_half else array

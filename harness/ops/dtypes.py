"""Facts about the float dtypes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Dtype:
    name: str
    bits: int
    """Significant bits, the implied one included."""
    max_exponent: int
    wider: str | None
    """The dtype in which a run is repeated to see past this one's rounding."""

    @property
    def unit(self) -> float:
        """The largest relative error of one rounding."""
        return 2.0**-self.bits

    @property
    def smallest(self) -> float:
        """The smallest normal number."""
        return 2.0 ** (1 - self.max_exponent)

    @property
    def largest(self) -> float:
        return (2 - 2 * self.unit) * 2.0**self.max_exponent


BFLOAT16 = Dtype("bfloat16", 8, 127, "float64")
FLOAT16 = Dtype("float16", 11, 15, "float64")
FLOAT32 = Dtype("float32", 24, 127, "float64")
FLOAT64 = Dtype("float64", 53, 1023, None)
FLOATS = {dtype.name: dtype for dtype in (BFLOAT16, FLOAT16, FLOAT32, FLOAT64)}
"""The narrowest first."""

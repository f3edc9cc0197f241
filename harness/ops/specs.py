"""What is known of a tensor before it has a value."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from .arrays import HostArray
from .dtypes import FLOATS

Shape: TypeAlias = tuple[int, ...]
OBJECT_ELEMENTS = 4
"""In `working_elements`, what counts for a position that is kept in a Python list or tuple."""


class ShapeError(ValueError):
    """An op's operands do not fit it, or each other."""


@dataclass(frozen=True, slots=True)
class Spec:
    shape: Shape
    dtype: str
    """One of `FLOATS`, int64 or bool. From integers alone, `infer` gives "float": see `with_floats`."""

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOATS or self.dtype == "float"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def with_floats(self, dtype: str) -> "Spec":
        """Settle an output whose precision only the op's parameters decide, such as an embedding's."""
        return Spec(self.shape, dtype) if self.dtype == "float" else self

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@dataclass(frozen=True, slots=True)
class Slot:
    """A parameter or buffer of an op."""

    shape: Shape
    uniform: tuple[float, float]
    """The range that a case draws it from. Never all ones or zeros, which hide bugs."""
    usual: float | None = None
    """The constant that the engine's layers start from, where that is the custom."""
    is_buffer: bool = False

    @classmethod
    def by_fan_in(cls, shape: Shape, fan_in: int) -> "Slot":
        bound = 1 / math.sqrt(fan_in)
        return cls(shape, (-bound, bound))


@dataclass(frozen=True, slots=True)
class IndexRange:
    """The values that an integer operand may hold: `[low, high)`, and `ignored`."""

    high: int
    ignored: int | None = None
    low: int = 0


Domain = Literal["any", "positive", "unit", "probabilities", "log_probabilities", "signs"]
"""Where an operand's values must lie: `unit` is (0, 1), the probabilities sum to 1 along axis 1
(axis 0 of a vector), and `signs` are -1 or 1."""


@dataclass(frozen=True, slots=True)
class Draw:
    """A further input that a proposed op needs."""

    shape: Shape
    dtype: Literal["float", "int64", "bool"] = "float"
    domain: Domain = "any"
    indices: IndexRange | None = None
    distinct_along: int | None = None
    """An axis along which the op has one right result only if no index repeats."""

    def integers(self, generator: np.random.Generator, valid: IndexRange) -> HostArray:
        if (axis := self.distinct_along) is None:
            return np.asarray(generator.integers(valid.low, valid.high, self.shape))
        sizes = list(self.shape)
        sizes[axis] = valid.high
        return generator.random(sizes).argsort(axis).take(range(self.shape[axis]), axis)


@dataclass(frozen=True, slots=True)
class Proposal:
    """A valid use of an op on a given first input. Tests and the fuzzer build on these."""

    arguments: dict[str, object]
    others: tuple[Draw, ...] = ()
    domain: Domain = "any"
    """What the first input must satisfy."""
    dtype: Literal["float", "int64", "bool"] = "float"
    """The kind of the first input. Integers lie in the op's `index_ranges`."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ShapeError(problem)


def normal_axis(dim: int, rank: int) -> int:
    """An axis counted from the front. As in PyTorch, a scalar takes 0 and -1."""
    span = max(rank, 1)
    require(-span <= dim < span, f"dim {dim} is out of range for a tensor with {rank} axes")
    return dim % span

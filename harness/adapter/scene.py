"""What an adapter is given to write its part of a standalone script."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from harness.case.training import Step
from harness.graph import Feed
from harness.ops.arrays import HostArray
from harness.ops.dtypes import widened

from .job import Job


@dataclass(frozen=True)
class Reading:
    """What a script leaves in `got`: a NumPy array in the case's layout, or None for a missing gradient."""

    kind: Literal["value", "has_dtype", "gradient", "is_sparse", "start", "weight", "change", "state"]
    """`is_sparse` is about a gradient. `start` is a weight before the step, and `change` is `weight` less that.
    `has_dtype` is about a value, and is asked only in a case with bfloat16, which a script reads as float32."""
    path: str
    state: str = ""
    """The rule's name for a state of the optimizer."""

    @property
    def follows_update(self) -> bool:
        return self.kind in ("change", "state")


@dataclass(frozen=True)
class Scene:
    """One stage of a case, up to the step that matters. Its script goes on from those of the stages that it loads."""

    job: Job
    steps: list[tuple[Step, Feed]]
    reading: Reading | None
    """Taken at the last step. None runs every step to its end."""
    saves: bool
    """Whether a later scene loads what this one saves."""


def for_numpy(array: HostArray) -> HostArray:
    """NumPy alone has no bfloat16, so a script holds it in float32."""
    return widened(array) if array.dtype.name == "bfloat16" else array


def numbers(array: HostArray) -> str:
    """Source for nested lists. Floats take the fewest digits that give the same bits in their dtype."""

    def spell(value: Any) -> str:
        if np.ndim(value):
            return f"[{', '.join(map(spell, value))}]"
        if math.isfinite(value):
            return str(value)
        return "np.nan" if math.isnan(value) else "np.inf" if value > 0 else "-np.inf"

    return spell(for_numpy(np.asarray(array))[()])

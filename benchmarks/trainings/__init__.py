"""The same models in each framework, as its own users would write them.

Each module turns a `Job` into a `Training`. Batches become tensors beforehand, and no step reads its loss.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

Training: TypeAlias = Callable[[int], float]
"""Takes that many more steps, and gives the last loss."""


@dataclass(frozen=True)
class Job:
    model: str
    """A class that every module defines. It takes a batch and gives the loss."""
    optimizer: str
    batches: Sequence[tuple[Any, Any]]
    arguments: Mapping[str, Any] = field(default_factory=dict)
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """The starting values, in PyTorch's layout."""
    lr: float = 0.001

"""The engine's ambient state: whether ops run or are recorded, whether they pass gradients, autocast, and the seed."""

import contextlib
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from harness.errors import InputError
from harness.ops import Op
from harness.ops.dtypes import FLOATS
from harness.ops.precision import Autocast

from .place import Place


class ConversionError(InputError):
    """Python code needs a tensor's value while a program is being built."""


class OpRecorder(Protocol):
    """What a tensor needs of the builder of a static program."""

    converts: Callable[[Any], Any] | None
    refused: ConversionError | None

    def record(self, op: Op, inputs: Sequence[Any], weights: Mapping[str, Any], training: bool) -> object: ...


BUILDER: ContextVar[OpRecorder | None] = ContextVar("builder", default=None)
"""What records ops in static mode. None is dygraph mode."""
GRAD_ENABLED = ContextVar("grad_enabled", default=True)
AUTOCAST: ContextVar[Autocast | None] = ContextVar("autocast", default=None)

_Setting = TypeVar("_Setting")
_seeds = np.random.default_rng(0)


@contextlib.contextmanager
def switched(setting: ContextVar[_Setting], value: _Setting) -> Iterator[None]:
    token = setting.set(value)
    try:
        yield
    finally:
        setting.reset(token)


def no_grad() -> contextlib.AbstractContextManager[None]:
    """No gradient flows back through the ops inside this context, in either mode."""
    return switched(GRAD_ENABLED, False)


def autocast(dtype: str | None, place: str | Place = "cpu") -> contextlib.AbstractContextManager[None]:
    """Mixed precision, in either mode: each op's operands are cast by PyTorch's rules for that kind of place.

    None switches it off inside an outer context.
    """
    if dtype is not None and not (dtype in FLOATS and FLOATS[dtype].is_half):
        raise InputError(f"autocast takes bfloat16, float16 or None, not {dtype!r}")
    return switched(AUTOCAST, Autocast(dtype, Place.parse(place).kind) if dtype else None)


def seed(value: int) -> None:
    """Fix the starting weights and the dropout masks of the layers that are made from now on."""
    _seeds.bit_generator.state = np.random.default_rng(value).bit_generator.state


def next_seed() -> int:
    return int(_seeds.integers(2**63))


def refusal(problem: str, frames: Iterable[traceback.FrameSummary] | None = None) -> ConversionError:
    """An error that quotes the innermost line of the user's own code."""
    engine = Path(__file__).parent
    for frame in reversed(list(frames or traceback.extract_stack())):
        if engine not in Path(frame.filename).parents:
            problem = f"{frame.filename}, line {frame.lineno}: {problem}\n    {frame.line}"
            break
    error = ConversionError(problem)
    if builder := BUILDER.get():
        builder.refused = error
    return error

"""What the readers in `rows` give for a call of a Paddle function, and the row that most ops need."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from harness.adapter.table import Arguments, Row, function_row, own_arguments


class Reading(NamedTuple):
    """A reader takes a call's arguments by name. It gives this, or None for a use that the op does not cover."""

    operands: Mapping[str, Any]
    """Tensors, in the catalogue's names and layouts. None for one that was left out."""
    settings: Arguments = {}
    """The op's arguments that are not simply the call's."""
    axes: Sequence[int] = ()
    """A swap of axes, between the function's result and the op's."""


def calling(name: str, arguments: Callable[..., Arguments] = own_arguments, /, **renamed: str) -> Row:
    """An op that is the function `paddle.NAME`, with these names for its arguments."""
    target = f"paddle.{name}"
    return function_row(target, arguments, calls={target: None}, renamed=renamed)

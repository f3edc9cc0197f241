"""Control flow that both modes understand."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from harness.errors import InputError
from harness.support.pytree import Nest

from .mode import BUILDER
from .operators import named_op
from .static.builder import current_builder
from .tensor import Operand, apply

Branch = Callable[[], Any]


def cond(condition: Any, then: Branch, otherwise: Branch | None = None) -> Any:
    """What `then()` gives if the one-element tensor `condition` is true, else what `otherwise()` gives."""
    return case([(condition, then)], otherwise)


def case(choices: Sequence[tuple[Any, Branch]], default: Branch | None = None) -> Any:
    """What the first branch gives whose condition is true, else what `default()` gives.

    Dygraph mode runs that branch alone. Static mode records them all, and the program chooses as it runs. The
    branches must give alike: nothing, a tensor, or tuples, lists and dicts of tensors.
    """
    if not choices:
        raise InputError("case needs at least one (condition, branch) pair")
    conditions = [condition for condition, _ in choices]
    branches = [*(branch for _, branch in choices), default or _nothing]
    if BUILDER.get() is not None:
        return current_builder().choose(conditions, branches)
    taken = next((position for position, condition in enumerate(conditions) if condition), -1)
    nest, tensors = Nest.of(branches[taken](), Operand | np.ndarray)
    # As in a program, each result is a tensor of its own. Its gradient is summed before it is passed on.
    return nest.fill([apply(named_op("identity"), (tensor,)) for tensor in tensors])


def _nothing() -> None:
    return None

"""Every op as a function: `functional.softmax(x, dim=1)`, `functional.linear(x, weight=w, ...)`.

Inputs go by position, singly or as one list. Keywords are the op's arguments, or its weights where they are
tensors. `training` chooses the mode of an op that has two.
"""

import functools
from collections.abc import Callable
from typing import Any

from harness.errors import InputError, unknown_name
from harness.ops import OPS

from .operators import named_op
from .tensor import Operand, apply


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in OPS:
        raise AttributeError(unknown_name("op", name, OPS))

    without_arguments = functools.cache(functools.partial(named_op, name))

    def function(*inputs: Any, training: bool = True, **keywords: Any) -> Any:
        if len(inputs) == 1 and isinstance(inputs[0], (list, tuple)):
            inputs = tuple(inputs[0])
        for given in inputs:
            if not isinstance(given, Operand) and not hasattr(given, "dtype"):
                raise InputError(f"{name}: {given!r} is not a tensor; pass an op's arguments by keyword")
        if not keywords:
            return apply(without_arguments(), inputs, keywords, training)
        weights = {}
        for key in tuple(keywords):
            if isinstance(keywords[key], Operand):
                weights[key] = keywords.pop(key)
        return apply(named_op(name, **keywords), inputs, weights, training)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = OPS[name].__doc__
    globals()[name] = function
    return function


def __dir__() -> list[str]:
    return sorted(OPS)

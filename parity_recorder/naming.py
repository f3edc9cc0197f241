"""Names the parameters of a program's models, in either framework."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any


def parameter_names(roots: list[Any], optimized: Iterable[list[Any]]) -> dict[Any, str]:
    """Where two models have a parameter of one name, the later goes by its model's class too.

    `optimized` has each optimizer's parameters. Those that no model holds go by their place there.
    """
    names: dict[Any, str] = {}
    for root in roots:
        for name, parameter in root.named_parameters():
            taken = len(roots) > 1 and name in names.values()
            names.setdefault(parameter, f"{type(root).__name__}.{name}" if taken else name)
    for parameters in optimized:
        for position, parameter in enumerate(parameters):
            names.setdefault(parameter, f"parameter {position}")
    return names

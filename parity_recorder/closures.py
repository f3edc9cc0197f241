"""What a user's function holds on to, such as the model that `lambda x: model(x)` runs."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator
from types import CodeType
from typing import Any

_DEEPEST = 4


def closed_over(function: Any, kind: type) -> list[Any]:
    """The instances of `kind` among the names that it uses, and in the containers, objects and functions there."""
    level, seen = [function], {id(function): function}
    for _ in range(_DEEPEST):
        parts = (part for each in level if not isinstance(each, kind) for part in _parts(each))
        level = [seen.setdefault(id(part), part) for part in parts if id(part) not in seen]
    return [each for each in seen.values() if isinstance(each, kind)]


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, functools.partial):
        yield from (value.func, *value.args, *value.keywords.values())
    elif inspect.ismethod(value):
        yield from (value.__func__, value.__self__)
    elif inspect.isfunction(value):
        yield from (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
        yield from (value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__)
        for cell in value.__closure__ or ():
            try:
                yield cell.cell_contents
            except ValueError:
                continue  # The variable has no value yet.
    elif isinstance(value, (list, tuple, dict)):
        yield from value.values() if isinstance(value, dict) else value
    elif not inspect.ismodule(value) and not inspect.isclass(value):
        yield from getattr(value, "__dict__", {}).values()


def _names(code: CodeType) -> list[str]:
    """A comprehension or a lambda in it has code of its own."""
    return [*code.co_names, *(name for each in code.co_consts if inspect.iscode(each) for name in each.co_names)]

"""Finds the framework of a user's model, function or tensor."""

import functools
import inspect
import sys
from collections.abc import Iterable, Iterator
from importlib.metadata import EntryPoints, entry_points
from typing import Any

from harness.adapter.models import Model
from harness.adapter.registry import adapter_names, load_adapter, require_supported
from harness.errors import InputError

GROUP = "parity_harness.frameworks"


@functools.cache
def _frameworks() -> EntryPoints:
    return entry_points(group=GROUP)


def _package(value: Any) -> str:
    name = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
    return str(name).partition(".")[0]


def _loaded(package: str) -> type[Model]:
    if package in adapter_names():
        require_supported(load_adapter(package), getattr(sys.modules[package], "__version__", None))
    found: type[Model] = _frameworks()[package].load()
    return found


def framework_of(value: object) -> type[Model] | None:
    """The `Model` of the framework whose class this value derives from."""
    packages = (_package(base) for base in type(value).__mro__)
    return next((_loaded(package) for package in packages if package in _frameworks().names), None)


def _mentioned(function: Any) -> Iterator[str]:
    """The packages that a function is from, or whose names it uses."""
    while isinstance(function, functools.partial):
        function = function.func
    yield _package(function)
    if inspect.isfunction(function) or inspect.ismethod(function):
        names = inspect.getclosurevars(function)
        for value in (*names.nonlocals.values(), *names.globals.values()):
            yield from map(_package, [value, *type(value).__mro__])


def model_class(model: object, neighbours: Iterable[object] = ()) -> type[Model]:
    """A plain function that names no framework goes by its `neighbours`: its inputs, and then the other side."""
    names = _frameworks().names
    if callable(model):
        if found := framework_of(model) or framework_of(getattr(model, "__self__", None)):
            return found
        if package := next((each for each in _mentioned(model) if each in names), None):
            return _loaded(package)
        for other in neighbours:
            if found := framework_of(other):
                return found
            if callable(other) and (package := next((each for each in _mentioned(other) if each in names), None)):
                return _loaded(package)
        if len(imported := [name for name in names if name in sys.modules]) == 1:
            return _loaded(imported[0])
        raise InputError(f"cannot tell which framework {model!r} uses; give its inputs as that framework's tensors")
    raise InputError(f"expected a {' or '.join(sorted(names))} model, or a function, but got {type(model).__name__}")

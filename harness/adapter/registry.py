"""Finds adapters through entry points, the shipped ones and a third party's alike."""

import functools
import importlib.util
from importlib.metadata import EntryPoint, entry_points

from harness.errors import InputError, unknown_name

from .protocol import FEATURES, Adapter

GROUP = "parity_harness.adapters"


@functools.cache
def _entry_points() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=GROUP)}


def adapter_names() -> list[str]:
    return list(_entry_points())


@functools.cache
def load_adapter(name: str) -> Adapter:
    """The adapter of this name. A broken one raises `InputError`, naming the package that it came from."""
    if name not in _entry_points():
        raise InputError(unknown_name("adapter", name, _entry_points()))
    entry = _entry_points()[name]
    try:
        adapter = _checked(entry.load())
    except Exception as error:
        package = f" of the package {entry.dist.name}" if entry.dist else ""
        raise InputError(
            f"the adapter {name!r} ({entry.value}){package} is broken: {type(error).__name__}: {error}"
        ) from None
    adapter.name = name
    return adapter


def _checked(adapter_class: object) -> Adapter:
    if not (isinstance(adapter_class, type) and issubclass(adapter_class, Adapter)):
        raise TypeError("it is not a subclass of harness.adapter.Adapter")
    adapter = adapter_class()
    if not isinstance(getattr(adapter, "framework", None), str):
        raise TypeError("it does not set `framework` to the name of a module")
    for feature in adapter.features:
        if feature not in FEATURES:
            raise ValueError(unknown_name("feature", feature, FEATURES))
    return adapter


def missing_framework(adapter: Adapter) -> str | None:
    """Why the adapter cannot run in this interpreter, if so. It does not import the framework."""
    if importlib.util.find_spec(adapter.framework):
        return None
    return f"{adapter.framework} is not installed" + (f"; run: {adapter.install}" if adapter.install else "")

"""Finds adapters through entry points, the shipped ones and a third party's alike."""

import functools
import importlib.util
from collections.abc import Collection
from importlib.metadata import EntryPoint, entry_points
from typing import get_args

from harness.case.training import Mode
from harness.errors import InputError, unknown_name
from harness.support.releases import release_of

from .protocol import EXECUTION_FEATURES, FEATURES, Adapter

GROUP = "parity_harness.adapters"


class BrokenAdapterError(InputError):
    """The adapter does not keep to the protocol. That is no finding about its framework."""

    def __init__(self, name: str, package: str | None, problem: str) -> None:
        source = f" of the package {package}" if package else ""
        super().__init__(f"the adapter {name!r}{source} is broken: {problem}")


class OldFrameworkError(InputError):
    """The framework is older than its adapter can drive, so no result on it would mean anything."""


@functools.cache
def _entry_points() -> dict[str, list[EntryPoint]]:
    claims: dict[str, list[EntryPoint]] = {}
    for entry in entry_points(group=GROUP):
        claims.setdefault(entry.name, []).append(entry)
    return claims


def adapter_names() -> list[str]:
    return list(_entry_points())


@functools.cache
def load_adapter(name: str) -> Adapter:
    """The adapter of this name. A broken one raises `InputError`, naming the package that it came from."""
    if name not in _entry_points():
        raise InputError(unknown_name("adapter", name, _entry_points()))
    entries = _entry_points()[name]
    if len(entries) > 1:
        packages = " and ".join(sorted(str(_package(entry)) for entry in entries))
        raise InputError(f"the packages {packages} each have an adapter named {name!r}; rename or uninstall one")
    return _loaded(entries[0])


def load_related(adapter: Adapter, name: str) -> Adapter:
    """An adapter's twin or sibling. If several packages claim the name, it means the one in its own."""
    entries = _entry_points().get(name, [])
    own = [entry for entry in entries if _package(entry) == adapter.package]
    return _loaded(own[0]) if own and len(entries) > 1 else load_adapter(name)


def _package(entry: EntryPoint) -> str | None:
    return entry.dist.name if entry.dist else None


def _loaded(entry: EntryPoint) -> Adapter:
    try:
        adapter = _checked(entry.load())
    except (Exception, SystemExit) as error:
        problem = f"loading {entry.value} gave {type(error).__name__}: {error}"
        raise BrokenAdapterError(entry.name, _package(entry), problem) from None
    adapter.name, adapter.package = entry.name, _package(entry)
    return adapter


def _checked(adapter_class: object) -> Adapter:
    if not (isinstance(adapter_class, type) and issubclass(adapter_class, Adapter)):
        raise TypeError("it is not a subclass of harness.adapter.Adapter")
    adapter = adapter_class()
    framework = getattr(adapter, "framework", None)
    if not (isinstance(framework, str) and framework.isidentifier()):
        raise TypeError("it does not set `framework` to the name of a top-level module")
    for attribute in ("ops", "optimizers", "features"):
        names = getattr(adapter, attribute)
        if isinstance(names, str) or not isinstance(names, Collection) or {type(name) for name in names} - {str}:
            raise TypeError(f"`{attribute}` is not a collection of names")
    if adapter.forward_only and adapter.optimizers:
        raise TypeError("it is `forward_only`, and yet has `optimizers`")
    for kind, names, valid in (
        ("feature", adapter.features, FEATURES | EXECUTION_FEATURES),
        ("mode", [adapter.mode, *adapter.siblings], get_args(Mode)),
    ):
        for name in names:
            if name not in valid:
                raise ValueError(unknown_name(kind, name, valid))
    if adapter.oldest_version is not None and release_of(adapter.oldest_version) is None:
        raise ValueError("`oldest_version` is not a version that pip can compare")
    return adapter


def require_supported(adapter: Adapter, version: str | None) -> None:
    release, oldest = release_of(version), release_of(adapter.oldest_version)
    if release and oldest and release < oldest:
        needed = f"the adapter {adapter.name} needs {adapter.oldest_version} or newer"
        advice = f"; run: {adapter.install}" if adapter.install else ""
        raise OldFrameworkError(f"{adapter.framework} {version} is too old: {needed}{advice}")


def missing_framework(adapter: Adapter) -> str | None:
    """Why the adapter cannot run in this interpreter, if so. It does not import the framework."""
    if importlib.util.find_spec(adapter.framework):
        return None
    return f"{adapter.framework} is not installed" + (f"; run: {adapter.install}" if adapter.install else "")

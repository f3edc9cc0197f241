"""Tells when the code behind an adapter has changed, without importing its framework.

As a program, it describes an adapter to a parent that runs under another interpreter.
"""

import contextlib
import hashlib
import importlib.util
import json
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from harness.adapter import Adapter
from harness.adapter.registry import load_adapter, missing_framework
from harness.errors import InputError

from .protocol import VERSION

_CODE = (".py", ".so", ".dylib")
_NO_CODE = ("__pycache__", "include")


def digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32]


def fingerprint(adapter: Adapter) -> str:
    """Covers Python, each installed version, and the files of the harness, the adapter and its framework.

    The framework's files count because its developers change them without changing its version.
    """
    related = [adapter]
    for name in filter(None, [adapter.twin, *adapter.siblings.values()]):
        with contextlib.suppress(InputError):
            related.append(load_adapter(name))
    modules = {base.__module__ for each in related for base in type(each).__mro__}
    packages = {module.partition(".")[0] for module in (*modules, adapter.framework)}
    own = sorted(packages - sys.stdlib_module_names)
    return digest([sys.version, _installed(), [package_stamp(package) for package in own]])


def package_stamp(package: str) -> str:
    spec = importlib.util.find_spec(package)
    if spec is None:
        return ""
    if spec.submodule_search_locations:
        return digest(stamps(sorted(_code_files(spec.submodule_search_locations))))
    return digest(stamps([spec.origin or ""]))


def stamps(files: Iterable[str | Path]) -> list[tuple[str, int, int]]:
    """The size and time of change of each file that exists."""
    found = []
    for file in files:
        try:
            status = os.stat(file)  # noqa: PTH116  (a framework has thousands, and Path doubles the time)
        except OSError:
            continue
        found.append((str(file), status.st_size, status.st_mtime_ns))
    return found


def _code_files(roots: Iterable[str]) -> Iterator[str]:
    for root in roots:
        for folder, inner, files in os.walk(root):
            inner[:] = [name for name in inner if name.isidentifier() and name not in _NO_CODE]
            yield from (f"{folder}/{name}" for name in files if name.endswith(_CODE))


def _installed() -> list[str]:
    """The folders' names hold the versions, which spares reading each one's metadata."""
    return sorted({info.name for entry in sys.path for info in Path(entry).glob("*.dist-info")})


def _describe(name: str) -> None:
    try:
        adapter = load_adapter(name)
    except InputError as error:
        sys.exit(str(error))
    answer = {"protocol": VERSION, "missing": missing_framework(adapter), "fingerprint": fingerprint(adapter)}
    print("\n" + json.dumps(answer))


if __name__ == "__main__":
    _describe(sys.argv[1])

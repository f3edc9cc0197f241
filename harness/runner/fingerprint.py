"""Tells when the code behind an adapter has changed, without importing its framework.

As a program, it describes an adapter to a parent that runs under another interpreter.
"""

import contextlib
import importlib.util
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from harness.adapter import Adapter
from harness.adapter.registry import load_adapter, missing_framework
from harness.errors import InputError

from .protocol import VERSION
from .stamps import digest, stamps

_CODE = (".py", ".so", ".dylib")
_LOADABLE = re.compile(r"\.(py|pth|dist-info|dylib|so[.0-9]*)$")
_NO_CODE = ("__pycache__", "include")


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


def _code_files(roots: Iterable[str]) -> Iterator[str]:
    for root in roots:
        for folder, inner, files in os.walk(root):
            inner[:] = [name for name in inner if name.isidentifier() and name not in _NO_CODE]
            yield from (f"{folder}/{name}" for name in files if name.endswith(_CODE))


def _installed() -> list[str]:
    """What could be imported or linked: a new file can hide another, or meet an import that used to fail.

    The names of the `.dist-info` folders hold the versions, which spares reading each one's metadata.
    """
    names = set()
    for folder in (*sys.path, *filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))):
        with contextlib.suppress(OSError):
            entries = list(Path(folder).absolute().iterdir())
            names |= {str(each) for each in entries if _LOADABLE.search(each.name) or _is_package(each)}
    return sorted(names)


def _is_package(path: Path) -> bool:
    return path.name.isidentifier() and os.access(path / "__init__.py", os.F_OK)


def _describe(name: str) -> None:
    try:
        adapter = load_adapter(name)
    except InputError as error:
        sys.exit(str(error))
    answer = {"protocol": VERSION, "missing": missing_framework(adapter), "fingerprint": fingerprint(adapter)}
    print("\n" + json.dumps(answer))


if __name__ == "__main__":
    _describe(sys.argv[1])

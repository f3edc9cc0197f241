"""Waits for the program to import a framework. Until then it imports nothing that the program could configure."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import json
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

FRAMEWORKS = ("torch", "paddle")
"""Each has a module of that name here, with a class `Recorder`."""
ORDERS_FILE = "orders.json"
SOCKET_FILE = "socket"


class _Finder:
    def __init__(self, name: str, act: Callable[[ModuleType], None]) -> None:
        self._name, self._act, self._is_searching = name, act, False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._name or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec and spec.loader:
            spec.loader.exec_module = functools.partial(self._execute, spec.loader.exec_module)
        return spec

    def _execute(self, execute: Callable[[ModuleType], None], module: ModuleType) -> None:
        execute(module)
        if module.__name__ == self._name and self in sys.meta_path:
            self.cancel()
            self._act(module)

    def cancel(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)


def when_imported(name: str, act: Callable[[ModuleType], None]) -> Callable[[], None]:
    """Act on a module now, or as soon as it has been imported. Gives a function that calls this off."""
    finder = _Finder(name, act)
    if name in sys.modules:
        act(sys.modules[name])
    else:
        sys.meta_path.insert(0, finder)
    return finder.cancel


def recorder_class(framework: str) -> Any:
    return importlib.import_module(f"{__package__}.{framework}").Recorder


def record_frameworks(folder: str) -> None:
    """`folder` has the orders, and the socket that events go to."""
    for name in FRAMEWORKS:
        when_imported(name, functools.partial(_record, Path(folder)))


def _record(folder: Path, framework: ModuleType) -> None:
    from .channel import SocketSink
    from .events import Hello, Orders, Site, Unseen

    orders = Orders(**json.loads((folder / ORDERS_FILE).read_text()))
    sink = SocketSink(str(folder / SOCKET_FILE), Hello(framework.__name__, str(framework.__version__)))
    try:
        recorder_class(framework.__name__)(sink, orders, ends_program=True).__enter__()
    except (AttributeError, ImportError, KeyError) as error:
        # A release that is too old, or too new. The program's own `import` must not take the blame.
        sink.send(Unseen(framework.__name__, f"the recorder cannot attach to it: {error!r}", Site(0, "forward")))

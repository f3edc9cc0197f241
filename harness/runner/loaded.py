"""The files that a worker has loaded, so that a result is kept only for as long as they stay the same."""

import contextlib
import ctypes
import importlib.util
import os
import resource
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from harness.support.scratch import scratch_folder

from .stamps import digest, stamps

_NOT_FILES = ("/proc/", "/sys/", "/dev/")
_CLOCK_TICK_NS = 20_000_000
"""A file's time of change may lag the clock by this much."""


class FileSet(NamedTuple):
    """Files that were first seen together."""

    files: list[str]
    stamp: str

    def is_current(self) -> bool:
        return stamp_of(self.files) == self.stamp


class Loaded(NamedTuple):
    """All that a worker had loaded when a cell ended."""

    file_sets: tuple[FileSet, ...] = ()
    whole: bool = True
    """False if more may have had a part: a child process, or a file that changed while the worker lived."""


def stamp_of(files: Iterable[str]) -> str:
    return digest(stamps(files))


class Recorder:
    """Lives in the worker. Make it before anything of an adapter's is imported."""

    def __init__(self) -> None:
        self._started, self._children = time.time_ns() - _CLOCK_TICK_NS, _children_usage()
        self._module_count = 0
        self._seen: set[str] = set()
        self._opened: set[str] = set()
        self._written: set[str] = set()
        self._hooked, self._whole = False, sys.platform == "linux"
        self._paused = False

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For reading a case's data, which the case's own hash covers."""
        self._paused = True
        try:
            yield
        finally:
            self._paused = False

    def follow_reads(self) -> None:
        """From now on, also note the files that Python code opens: settings, tables, the source of kernels."""
        if not self._hooked:
            self._hooked = True
            sys.addaudithook(self._audit)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not self._paused and not isinstance(arguments[0], int):
            path, _, flags = arguments
            group = self._written if flags & os.O_ACCMODE == os.O_WRONLY or flags & os.O_TRUNC else self._opened
            group.add(os.path.abspath(os.fsdecode(path)))  # noqa: PTH100  (a hook must be quick, and open nothing)

    def news(self) -> tuple[list[str], str, bool]:
        """The files that are new since the last call, their stamp, and whether the record is still whole."""
        modules = _modules() if len(sys.modules) != self._module_count else ()
        self._module_count = len(sys.modules)
        files = sorted({*modules, *_libraries(), *_inputs(self._opened - self._written)} - self._seen)
        self._seen.update(files)
        self._opened.clear()
        found = stamps(files)
        if any(stamp.changed_ns > self._started for stamp in found) or self._had_children():
            self._whole = False
        return files, digest(found), self._whole

    def _had_children(self) -> bool:
        if _children_usage() != self._children:
            return True
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except (ChildProcessError, AttributeError):
            return False
        return True


def _children_usage() -> int:
    """It grows with every child that has been waited for, whether Python or C started it."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt


def _inputs(opened: Iterable[str]) -> Iterator[str]:
    ignored = (*_NOT_FILES, *filter(None, [scratch_folder()]))
    for path in opened:
        if "/__pycache__/" in path:
            # A module that is loaded by its path need not be in `sys.modules`.
            with contextlib.suppress(ValueError):
                yield importlib.util.source_from_cache(path)
        elif not (path.startswith(ignored) or Path(path).is_dir()):
            yield path


def _modules() -> Iterator[str]:
    for module in list(sys.modules.values()):
        try:
            # A lazy module would load itself, or warn, at an ordinary look-up.
            file = object.__getattribute__(module, "__dict__").get("__file__")
        except AttributeError:
            continue
        if isinstance(file, str):
            yield file


class _Library(ctypes.Structure):
    _fields_ = (("address", ctypes.c_void_p), ("name", ctypes.c_char_p))


_VISITOR = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(_Library), ctypes.c_size_t, ctypes.c_void_p)


def _libraries() -> list[str]:
    """By the names that they were loaded under. /proc resolves links, and would miss one that is turned elsewhere."""
    names = []

    def visit(library: Any, size: int, data: int) -> int:
        names.append(os.fsdecode(library.contents.name or b""))
        return 0

    if sys.platform == "linux":
        ctypes.PyDLL(None).dl_iterate_phdr(_VISITOR(visit), None)
    return [name for name in names if "/" in name]

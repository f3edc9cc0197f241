"""Whose code a frame of the stack runs: the framework's, an installed package's, or the user's own."""

from __future__ import annotations

import functools
import os
import sys
import sysconfig
from pathlib import Path
from types import FrameType
from typing import Literal

Owner = Literal["framework", "library", "user"]
_PACKAGE_FOLDERS = frozenset({"site-packages", "dist-packages"})
_STARTED_IN = Path.cwd()


@functools.cache
def _owner(file: str) -> tuple[Owner, str]:
    """And the file's name as a finding gives it."""
    if file.startswith("<"):
        return "user" if file in ("<string>", "<stdin>") or file.startswith("<ipython") else "framework", file
    path = Path(os.path.normpath(_STARTED_IN / file))
    # The judge's own frames are on the stack when it runs in the same process.
    packages = (sys.modules.get(name) for name in ("torch", "paddle", __package__, "harness.port", "parity_adapters"))
    if any(path.is_relative_to(folder) for package in packages for folder in getattr(package, "__path__", ())):
        return "framework", file
    if not _PACKAGE_FOLDERS.isdisjoint(path.parts):
        return "library", str(path)
    if path.is_relative_to(sysconfig.get_path("stdlib")) or "torchinductor" in file:
        return "framework", file
    return "user", str(path.relative_to(_STARTED_IN) if path.is_relative_to(_STARTED_IN) else path)


class Lines:
    """Takes a stack's frames from the innermost out."""

    def __init__(self) -> None:
        self.user: str | None = None
        self.library: str | None = None

    def see(self, frame: FrameType) -> None:
        if self.user is None:
            owner, file = _owner(frame.f_code.co_filename)
            if owner == "user":
                self.user = f"{file}:{frame.f_lineno}"
            elif owner == "library" and self.library is None:
                self.library = f"{file}:{frame.f_lineno}"

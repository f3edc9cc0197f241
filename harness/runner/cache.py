"""Results kept on disk under a key of all that they depend on: the cache, and a run's journal."""

import contextlib
import functools
import hashlib
import os
import uuid
from collections.abc import Mapping
from pathlib import Path

from pydantic import JsonValue

from harness.results import Result

from .cells import Cell
from .fingerprint import digest, package_stamp
from .settings import Settings

FORMAT = 1
_SHELL_STATE = ("_", "OLDPWD", "SHLVL")


def is_cacheable(cell: Cell, result: Result) -> bool:
    """A crash, timeout, error or absent GPU may be down to the moment, so it is tried again next time."""
    if result.status == "skipped":
        return cell.device == "cpu" and not cell.target.missing
    return result.status in ("pass", "fail", "known", "unsupported") and not result.flaky


@functools.cache
def _loaded_harness() -> str:
    """Under `--watch`, this process goes on with the code that it started with."""
    return package_stamp("harness")


class Keys:
    def __init__(
        self, code: Mapping[str, str], settings: Settings, environment: Mapping[str, JsonValue], known: str
    ) -> None:
        """`code` has the fingerprint of each adapter, by its label."""
        options = settings.timeout, settings.memory_limit, settings.rerun
        self._common = digest([FORMAT, _loaded_harness(), environment, options, known])
        self._code = code
        self._variables = digest(sorted(item for item in os.environ.items() if item[0] not in _SHELL_STATE))

    def __call__(self, cell: Cell, skipped: bool) -> str:
        """Any variable could be the opt-in that a skipped cell waits for."""
        parts = [self._common, self._code[cell.target.label], cell.identity, cell.case_hash, cell.nudge]
        return digest([*parts, skipped and self._variables])


class Shelf:
    """One file a cell, replaced whole, so that it does not grow with edits and runs can share it."""

    def __init__(self, folder: Path, keys: Keys) -> None:
        self._folder, self._keys = folder, keys

    def get(self, cell: Cell) -> Result | None:
        """None for an entry that is missing, stale or damaged."""
        try:
            seal, _, content = self._file(cell).read_bytes().partition(b"\n")
        except OSError:
            return None
        valid = any(seal == self._seal(cell, content, skipped) for skipped in (False, True))
        return Result.model_validate_json(content) if valid else None

    def put(self, cell: Cell, result: Result) -> None:
        if not self._folder.is_dir():
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / ".gitignore").write_text("*\n")
        content = result.model_dump_json().encode()
        draft = self._folder / f"{uuid.uuid4().hex}.draft"
        try:
            draft.write_bytes(self._seal(cell, content, result.status == "skipped") + b"\n" + content)
            draft.replace(self._file(cell))
        finally:
            draft.unlink(missing_ok=True)

    def discard(self, cell: Cell) -> None:
        with contextlib.suppress(OSError):
            self._file(cell).unlink()

    def _file(self, cell: Cell) -> Path:
        return self._folder / digest([cell.identity, cell.nudge])

    def _seal(self, cell: Cell, content: bytes, skipped: bool) -> bytes:
        return hashlib.sha256(self._keys(cell, skipped).encode() + content).hexdigest().encode()

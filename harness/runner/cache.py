"""Results kept on disk under a key of all that they depend on: the cache, and a run's journal."""

import contextlib
import functools
import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import JsonValue

from harness.results import Result
from harness.support import staging

from .cells import Cell
from .fingerprint import package_stamp
from .loaded import FileSet, Loaded, stamp_of
from .process import inherited_variables
from .settings import Settings, is_shipped
from .stamps import digest

FORMAT = 2


def can_be_keyed(cell: Cell, loaded: Loaded) -> bool:
    """Our own adapters' child processes and generated code come from their framework's files, which the key has."""
    return loaded.whole or is_shipped(cell.target.label)


def is_cacheable(cell: Cell, result: Result) -> bool:
    """A crash, timeout, error or absent device may be down to the moment, so it is tried again next time."""
    if result.status == "skipped":
        return cell.device == "cpu" and is_shipped(cell.target.label)
    return result.status in ("pass", "fail", "known", "unjudged", "unsupported") and not result.flaky


@functools.cache
def _loaded_harness() -> str:
    """Under `--watch`, this process goes on with the code that it started with."""
    return package_stamp("harness")


class CacheKeys:
    def __init__(
        self, code: Mapping[str, str], settings: Settings, environment: Mapping[str, JsonValue], known: str
    ) -> None:
        """`code` has the fingerprint of each adapter, by its label."""
        options = settings.timeout, settings.memory_limit, settings.rerun
        variables = sorted(inherited_variables().items())
        self._common = digest([FORMAT, _loaded_harness(), environment, options, known, variables, str(Path.cwd())])
        self._code = code

    def __call__(self, cell: Cell) -> str:
        """All that is known before the cell runs."""
        return digest([self._common, self._code[cell.target.label], cell.identity, cell.case_hash, cell.nudge])


class ResultCache:
    """One file a cell, replaced whole, so that it does not grow with edits and runs can share it.

    An entry is three lines: a seal, the names of the lists of files that its worker had loaded, and the result.
    Entries share those lists. The seal covers the key, the files' stamps and the result.
    """

    def __init__(self, folder: Path, keys: CacheKeys) -> None:
        self._folder, self._keys = folder, keys
        self._stamps: dict[str, str] = {}
        self._written: set[str] = set()
        self._has_written = False

    def get(self, cell: Cell) -> Result | None:
        """None for an entry that is missing, stale or damaged."""
        try:
            seal, lists, content = (self._folder / _entry_name(cell)).read_bytes().split(b"\n", 2)
            stamps = [self._stamp_now(name) for name in lists.decode().split()]
        except (OSError, ValueError, TypeError):
            return None
        return Result.model_validate_json(content) if seal == self._seal(cell, stamps, content) else None

    def put(self, cell: Cell, result: Result, file_sets: Sequence[FileSet] = ()) -> None:
        lists = {_list_name(tuple(file_set.files)): file_set.files for file_set in file_sets}
        files = {name: json.dumps(paths).encode() for name, paths in lists.items() if name not in self._written}
        if not self._folder.is_dir():
            files[".gitignore"] = b"*\n"
        content = result.model_dump_json().encode()
        seal = self._seal(cell, [file_set.stamp for file_set in file_sets], content)
        files[_entry_name(cell)] = b"\n".join([seal, " ".join(lists).encode(), content])
        # Listing the folder for every cell would take time with the square of their number.
        staging.write_files(self._folder, files, sync=False, recover=not self._has_written)
        self._has_written = True
        self._written.update(lists)

    def discard(self, cells: Sequence[Cell]) -> None:
        """Delete these entries, and the lists that were written or read for them."""
        for name in (*map(_entry_name, cells), *self._written, *self._stamps):
            with contextlib.suppress(OSError):
                (self._folder / name).unlink()
        self._written.clear()

    def _stamp_now(self, name: str) -> str:
        if name not in self._stamps:
            files = json.loads((self._folder / name).read_bytes())
            if name != _list_name(tuple(files)):
                raise ValueError("the list is damaged")
            self._stamps[name] = stamp_of(files)
        return self._stamps[name]

    def _seal(self, cell: Cell, stamps: Sequence[str], content: bytes) -> bytes:
        return hashlib.sha256(digest([self._keys(cell), stamps]).encode() + content).hexdigest().encode()


@functools.lru_cache(256)
def _list_name(files: tuple[str, ...]) -> str:
    return f"{digest(files)}.files"


def _entry_name(cell: Cell) -> str:
    return digest([cell.identity, cell.nudge])

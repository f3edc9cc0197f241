"""Waits for an edit."""

import contextlib
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from harness.case import matrix
from harness.case.model import Origin
from harness.errors import InputError

from .session import RunOptions
from .stamps import stamps
from .suite import case_files, known_files
from .targets import Target, fingerprints
from .workers import Workers

_POLL_SECONDS = 0.05
_CODE_SECONDS = 2.0
"""Looking at all of a framework's files is slow, so it is done less often."""


class Watcher:
    """Make it before the first run, so that an edit during a run is not missed."""

    def __init__(self, options: RunOptions, targets: Iterable[Target], workers: Workers) -> None:
        self._workers = workers
        self._options, self._targets = options, list(targets)
        self._cases, self.code = self._case_stamps(), fingerprints(self._targets)
        self._data_files: list[Path] = []
        self._data = stamps(self._data_files)

    def follow_data(self, origins: Iterable[Origin]) -> None:
        self._data_files = sorted({file for origin in origins for file in _data_files(origin)})
        self._data = stamps(self._data_files)

    def wait(self) -> bool:
        """Return after a change, and say whether it was to code that workers have imported."""
        code_due = time.monotonic()
        while True:
            began = time.monotonic()
            cases, data = self._case_stamps(), stamps(self._data_files)
            # A large suite is looked at less often, so that waiting costs little.
            pause = max(_POLL_SECONDS, 5 * (time.monotonic() - began))
            edited = (cases, data) != (self._cases, self._data)
            self._cases, self._data = cases, data
            if edited or began >= code_due:
                code, code_due = fingerprints(self._targets), began + _CODE_SECONDS
                stale, self.code = code != self.code or self._workers.is_stale(), code
                if edited or stale:
                    return stale
            time.sleep(pause)

    def _case_stamps(self) -> object:
        files = []
        with contextlib.suppress(InputError):
            files += known_files(self._options.paths, self._options.known)
        for path in self._options.paths:
            with contextlib.suppress(InputError):
                files += case_files([path])
        return stamps(files)


def _data_files(origin: Origin) -> Iterator[Path]:
    document = matrix.substituted(origin.document, origin.choice)
    names = [keys.get(key) for keys in document["inputs"].values() for key in ("file", "text")]
    for folder in filter(None, [origin.path.parent, origin.data_dir]):
        yield from (folder / name for name in [*names, document.get("weights")] if name)

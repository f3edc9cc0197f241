"""Keeps what data files hold, so that the variants and cells of a case share one copy and one reading."""

import functools
import hashlib
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

_KEPT_BYTES = 1 << 29
"""Of data that no case holds at the moment. The last one read is kept whatever its size."""
_KEPT_FILES = 32
_CLOCK_TICK = 2.5
"""Within this many seconds a file may change again and keep its time stamps."""


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


_Data = TypeVar("_Data", bound=Sized)
_alive: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()
_recent: OrderedDict[Hashable, Any] = OrderedDict()
_hashes: dict[Hashable, str] = {}


def content_key(path: Path) -> bytes:
    """Changes whenever the file's bytes do."""
    status = path.stat()
    if time.time() - max(status.st_mtime, status.st_ctime) < _CLOCK_TICK:
        return _digest(path)
    return _settled_digest(path.resolve(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


@functools.lru_cache(maxsize=1024)
def _settled_digest(path: Path, *stamps: int) -> bytes:
    return _digest(path)


def shared(key: Hashable, read: Callable[[], _Data]) -> _Data:
    """What `read` gave for this key before, if that is still in memory. Nobody may write to it."""
    data: _Data | None = _alive.get(key)
    if data is None:
        data = _alive[key] = read()
    _recent[key] = data
    _recent.move_to_end(key)
    while len(_recent) > _KEPT_FILES or sum(each.nbytes for each in _recent.values()) > max(_KEPT_BYTES, data.nbytes):
        _recent.popitem(last=False)
    return data


def joint_hash(parts: Sequence[tuple[Hashable, Callable[[], Iterable[Any]]]]) -> str:
    """The hash of the buffers that each part gives, in turn. A part's key stands for its contents."""
    keys = tuple(key for key, _ in parts)
    if keys not in _hashes:
        if len(_hashes) >= 1024:
            _hashes.clear()
        total = hashlib.sha256()
        for _, buffers in parts:
            for buffer in buffers():
                total.update(buffer)
        _hashes[keys] = total.hexdigest()
    return _hashes[keys]

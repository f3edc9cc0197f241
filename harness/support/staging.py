"""The one way in which files are replaced: all of them or none, by one writer at a time.

New files are made in a hidden folder beside their places, and then renamed. A journal there lets a writer that fails
halfway put the old files back, and lets the next writer do so for one that was killed.

Every failure is an `OSError`. Whether a file may be replaced at all is for the caller to decide, under the lock.
"""

import contextlib
import errno
import json
import os
import re
import shutil
import sys
import threading
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

__all__ = ["StagingArea", "locked", "staged", "write_file", "write_files"]

_LOCK = ".parity-harness.lock"
_PREFIX = ".parity-harness-"
_STAGE_NAME = re.compile(re.escape(_PREFIX) + "[0-9a-f]{32}")
_held: set[tuple[int, int, Path]] = set()


def write_file(path: Path, content: bytes) -> None:
    """Replace one file. As with `open`, a link is followed, and a pipe or a device is written to."""
    if path.exists() and not path.is_file():
        path.write_bytes(content)
    else:
        real = Path(os.path.realpath(path))
        write_files(real.parent, {real.name: content})


def write_files(folder: Path, contents: Mapping[str, bytes], *, sync: bool = True, recover: bool = True) -> None:
    with staged(folder, sync=sync, recover=recover) as stage:
        for name, content in contents.items():
            stage.path(name).write_bytes(content)


@contextlib.contextmanager
def staged(folder: Path, *, sync: bool = True, recover: bool = True) -> Iterator["StagingArea"]:
    """Lock `folder`, and move in what was put on the stage if the block ends without an error.

    `sync=False` does not wait for the disk, for files that may be lost in a power cut.
    `recover=False` does not list the folder to find what a killed writer left, for one who has just done so.
    """
    with locked(folder, recover=recover):
        root = folder / f"{_PREFIX}{uuid.uuid4().hex}"
        try:
            stage = StagingArea(root)
            yield stage
            stage.commit(sync)
        finally:
            _clear(root)


@contextlib.contextmanager
def locked(folder: Path, *, recover: bool = True) -> Iterator[None]:
    """Make the folder and keep other writers out, to read and then write it. It may be nested, and leaves no file."""
    folder.mkdir(parents=True, exist_ok=True)
    holder = os.getpid(), threading.get_ident(), folder.resolve()
    if holder in _held:
        yield
        return
    with _lock(folder / _LOCK):
        try:
            _held.add(holder)
            # A live writer would hold the lock, so these are a killed one's.
            for leftover in folder.glob(f"{_PREFIX}*") if recover else ():
                if _STAGE_NAME.fullmatch(leftover.name) and not leftover.is_symlink():
                    _clear(leftover)
            yield
        finally:
            _held.discard(holder)


class StagingArea:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._names: dict[str, None] = {}
        self._removed: list[str] = []
        root.mkdir()
        (root / "new").mkdir()

    def path(self, name: str) -> Path:
        """Where to make the file that is to become `name`. Files move in in the order of these calls."""
        self._names[name] = None
        return self._root / "new" / name

    def remove(self, name: str) -> None:
        """Delete this file of the folder once the new ones are in."""
        self._removed.append(name)

    def commit(self, sync: bool) -> None:
        folder, new, old = self._root.parent, self._root / "new", self._root / "old"
        names = [name for name in self._names if (new / name).exists()]
        for name in names:
            _prepare(new / name, folder / name, sync)
        if len(names) > 1:
            old.mkdir()
            for name in names:
                _keep(folder / name, old / name)
            journal = {name: [os.path.lexists(old / name), _stamp(new / name)] for name in names}
            (self._root / "journal").write_text(json.dumps(journal))
        for name in names:
            (new / name).replace(folder / name)
        for name in self._removed:
            with contextlib.suppress(OSError):
                (folder / name).unlink()


def _prepare(new: Path, target: Path, sync: bool) -> None:
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, f"{target.name} is a folder", str(target))
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, f"{target.name} is read-only", str(target))
    if sync:
        with new.open("rb+") as file:
            os.fsync(file.fileno())
    # Some libraries write private files. The stage's own mode shows the umask. Not every file system has modes.
    with contextlib.suppress(OSError):
        new.chmod(target.stat().st_mode & 0o777 if target.exists() else new.parent.stat().st_mode & 0o666)


def _keep(file: Path, copy: Path) -> None:
    if os.path.lexists(file):
        try:
            os.link(file, copy, follow_symlinks=False)
        except (OSError, NotImplementedError):
            shutil.copy2(file, copy, follow_symlinks=False)


def _stamp(file: Path) -> list[int] | None:
    try:
        status = file.lstat()
    except FileNotFoundError:
        return None
    return [status.st_size, status.st_mtime_ns]


def _clear(root: Path) -> None:
    """Undo a commit that did not end, and delete the stage. A file that has been changed since then stays."""
    try:
        journal = json.loads((root / "journal").read_bytes())
    except (OSError, ValueError):
        journal = {}
    waiting = {name for name in journal if (root / "new" / name).exists()}
    for name, (existed, stamp) in journal.items() if waiting else ():
        target, old = root.parent / name, root / "old" / name
        if target.name == name and name not in waiting and _stamp(target) == stamp:
            if os.path.lexists(old):
                old.replace(target)
            elif not existed:
                target.unlink()
    shutil.rmtree(root, ignore_errors=True)


if sys.platform == "win32":
    from filelock import FileLock as _lock  # noqa: N813
else:
    import fcntl

    @contextlib.contextmanager
    def _lock(path: Path) -> Iterator[None]:
        """`filelock` would leave its file in the user's folder."""
        while True:
            try:
                descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
            except PermissionError:
                if not path.exists():
                    raise
                descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                # The last holder deletes the file, and a lock on a deleted file keeps nobody out.
                if _is_at(path, descriptor):
                    try:
                        yield
                    finally:
                        with contextlib.suppress(OSError):
                            path.unlink()
                    return
            finally:
                # Closing alone would leave it held by a child that was forked meanwhile.
                with contextlib.suppress(OSError):
                    fcntl.flock(descriptor, fcntl.LOCK_UN)
                os.close(descriptor)

    def _is_at(path: Path, descriptor: int) -> bool:
        try:
            return os.path.samestat(path.stat(), os.fstat(descriptor))
        except FileNotFoundError:
            return False

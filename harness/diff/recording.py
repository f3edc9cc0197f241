"""A recorded training on disk: one zip file of JSON and safetensors, whose members carry checksums.

It is written and read one member at a time, so memory does not grow with the steps.
"""

import contextlib
import dataclasses
import functools
import json
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypeVar, cast

import numpy as np
import safetensors.numpy
from pydantic import ConfigDict, TypeAdapter
from safetensors import SafetensorError

from harness.errors import InputError
from harness.ops.arrays import HostArray
from harness.results import Status
from harness.support import staging
from parity_recorder.events import Value
from parity_recorder.meeting.events import Meeting, Model

FORMAT, VERSION = "parity-recording", 1
_MARK = "format.json"
"""The first member, so that a file which has lost its end is still known for a recording."""
_ARRAY = "$array"
_DAMAGE = (zipfile.BadZipFile, zlib.error, SafetensorError, EOFError, KeyError, ValueError, RuntimeError, OSError)
_Content = TypeVar("_Content")


@dataclass
class Ending:
    """Of a program that did not end well."""

    status: Status
    what: str
    output: str
    source: str | None = None


@dataclass
class Summary:
    command: str
    framework: str = ""
    version: str = ""
    ranks: int = 1
    steps: list[int] = field(default_factory=list)
    """The step that each meeting belongs to. Optimizers that take turns meet several times in one."""
    skipped: list[int] = field(default_factory=list)
    """Which of its attempts at a step were left out."""
    models: list[Model] = field(default_factory=list)
    weights: list[str] = field(default_factory=list)
    """Those whose starting values are stored."""
    is_cut: bool = False
    """It was stopped, and might have gone on."""
    ending: Ending | None = None


class Writer(contextlib.AbstractContextManager["Writer"]):
    def __init__(self, path: Path, command: str) -> None:
        self.summary = Summary(command)
        self._archive = zipfile.ZipFile(path, "w")
        self._archive.writestr(_MARK, json.dumps({"format": FORMAT, "version": VERSION}))

    def __exit__(self, *raised: object) -> None:
        with self._archive:
            self._put("summary", self.summary)

    @property
    def size(self) -> int:
        """In bytes, so far."""
        return sum(member.compress_size for member in self._archive.infolist())

    def add_model(self, model: Model) -> None:
        for name, values in model.values.items():
            if name not in self.summary.weights:
                self._put(f"weights/{len(self.summary.weights)}", values)
                self.summary.weights.append(name)
        self.summary.models.append(Model(model.modules))

    def add_meeting(self, index: int, meeting: Meeting, trace: list[Value]) -> None:
        self._put(f"meetings/{index}/{meeting.rank}", meeting)
        self._put(f"traces/{index}/{meeting.rank}", trace)

    def _put(self, name: str, content: Any) -> None:
        arrays: dict[str, HostArray] = {}

        def plain(value: Any) -> Any:
            if dataclasses.is_dataclass(value):
                return vars(value)
            arrays[str(len(arrays))] = np.asarray(value, order="C")
            return {_ARRAY: str(len(arrays) - 1)}

        self._archive.writestr(f"{name}.json", json.dumps(content, default=plain), zipfile.ZIP_DEFLATED, 1)
        if arrays:
            self._archive.writestr(f"{name}.safetensors", safetensors.numpy.save(arrays))


class Recording:
    """A context manager."""

    def __init__(self, path: Path, name: str | None = None) -> None:
        """One that has no `name` is the user's file, and is checked through before anything runs."""
        self.path, self.name = path, name or str(path)
        if not is_recording(path):
            raise InputError(f"{path} is not a recording; `parity audit --save` makes one")
        with self._refusing_damage("its table of contents"):
            self._archive = zipfile.ZipFile(path)
        with contextlib.ExitStack() as stack:
            stack.callback(self._archive.close)
            with self._refusing_damage(_MARK):
                version = int(json.loads(self._archive.read(_MARK))["version"])
            if version > VERSION:
                raise InputError(f"{path} is a recording of version {version}, and this release reads up to {VERSION}")
            self.summary = self._get("summary", Summary)
            if name is None:
                self._verify()
            stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self._archive.close()

    def __len__(self) -> int:
        return len(self.summary.steps)

    def weight(self, name: str) -> HostArray:
        return self._get(f"weights/{self.summary.weights.index(name)}", np.ndarray)

    def meetings(self, index: int) -> list[Meeting]:
        """One for each rank."""
        return [self._get(f"meetings/{index}/{rank}", Meeting) for rank in range(self.summary.ranks)]

    def traces(self, index: int) -> list[list[Value]]:
        return [self._get(f"traces/{index}/{rank}", list[Value]) for rank in range(self.summary.ranks)]

    def _verify(self) -> None:
        parts = [f"{index}/{rank}" for index in range(len(self)) for rank in range(self.summary.ranks)]
        due = [f"{folder}/{part}.json" for part in parts for folder in ("meetings", "traces")]
        due += [f"weights/{index}.safetensors" for index in range(len(self.summary.weights))]
        for member in dict.fromkeys([*due, *self._archive.namelist()]):
            with self._refusing_damage(member), self._archive.open(member) as stream:
                while stream.read(1 << 22):
                    pass

    def _get(self, name: str, kind: type[_Content]) -> _Content:
        @functools.cache
        def arrays() -> dict[str, HostArray]:
            return safetensors.numpy.load(self._archive.read(f"{name}.safetensors"))

        def revived(fields: dict[str, Any]) -> Any:
            return arrays()[fields[_ARRAY]] if _ARRAY in fields else fields

        with self._refusing_damage(name):
            content: _Content = _adapter(cast("Hashable", kind)).validate_python(
                json.loads(self._archive.read(f"{name}.json"), object_hook=revived)
            )
        return content

    @contextlib.contextmanager
    def _refusing_damage(self, part: str) -> Iterator[None]:
        try:
            yield
        except _DAMAGE:
            raise InputError(f"{self.path} is cut off or damaged: {part} cannot be read. Record it again") from None


@functools.cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind, config=ConfigDict(arbitrary_types_allowed=True) if kind is np.ndarray else None)


def is_recording(path: Path) -> bool:
    """Whether it is or was one, by its first member."""
    try:
        with path.open("rb") as file:
            return FORMAT.encode() in (head := file.read(100)) or _MARK.encode() in head
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def check_destination(path: Path) -> None:
    """Before anything runs."""
    if path.exists() and not (path.is_file() and (not path.stat().st_size or is_recording(path))):
        raise InputError(f"--save: {path} exists and is not a recording, so it is left alone")
    try:
        with staging.locked(path.resolve().parent):
            pass
    except OSError as error:
        raise InputError(f"--save: cannot write to {path.parent}: {error.strerror}") from None


def move_in(finished: Path, path: Path) -> None:
    """All of it, or nothing."""
    real = path.resolve()
    try:
        with staging.staged(real.parent) as stage:
            check_destination(path)
            shutil.move(finished, stage.path(real.name))
    except OSError as error:
        raise InputError(f"--save: cannot write {path}: {error.strerror}") from None


@contextlib.contextmanager
def disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"cannot keep a recording in {tempfile.gettempdir()}: {error.strerror}; TMPDIR moves it"
        ) from None

"""A saved model's folder: one JSON file, and the safetensors files that it lists.

A folder may hold many models, parameter files and checkpoints, and files of the user's. A save replaces only what an
earlier save of the same name wrote, and only if no other model needs it.
"""

import contextlib
import itertools
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError

from harness.errors import InputError
from harness.ops.arrays import Array, HostArray
from harness.support.staging import locked, staged, write_file

from . import files
from .graph import StoredGraph, StoredInput, StrictModel

PROGRAM_FILE = "model.json"
_OPENING = re.compile(rb'\s*\{\s*"format"')
_PROGRAM = re.compile(rb'\{"format": %d, "inputs": .*"eval": \{"block": ' % files.FORMAT)
_READS = 10


class StoredWeight(StrictModel):
    is_buffer: bool
    requires_grad: bool


class Manifest(StrictModel):
    format: int = files.FORMAT
    inputs: list[StoredInput]
    eval: StoredGraph
    train: StoredGraph
    weights: dict[str, StoredWeight]
    files: dict[str, Annotated[str, Field(pattern="^[0-9a-f]{64}$")]] = Field(default_factory=dict)
    """The checksum of each file of weights."""


def write_model(
    folder: Path,
    manifest: Manifest,
    arrays: Mapping[str, Array],
    program_file: str,
    parameters_file: str | None,
) -> None:
    path = _inside(folder, program_file)
    if parameters_file is not None and _inside(folder, parameters_file).name.casefold() == program_file.casefold():
        raise InputError(f"the program and the parameters cannot both be saved as {program_file!r}")
    with files.writing(path), staged(folder) as stage:
        earlier, others = _files_of(path), _other_models(path)
        ours = [file.name for name, checksum in earlier.items() for file in _unshared(path, name, checksum, others)]

        def is_free(name: str) -> bool:
            return name in ours or not os.path.lexists(folder / name)

        if parameters_file is None:
            groups = {_file_name(path, position, name, is_free): [name] for position, name in enumerate(arrays)}
        elif is_free(parameters_file):
            groups = {parameters_file: list(arrays)}
        else:
            _refuse_if_needed(folder / parameters_file, others)
            raise _taken(folder / parameters_file, f"it was not saved with {program_file}")
        sums = {}
        for name, members in groups.items():
            content = files.packed({member: arrays[member] for member in members}, {})
            sums[name] = files.digest(content)
            stage.path(name).write_bytes(content)
        stage.path(program_file).write_bytes(files.sealed({**manifest.model_dump(), "files": sums}).encode())
        for name in ours:
            if name not in sums:
                stage.remove(name)


def write_arrays(path: Path, arrays: Mapping[str, Array], notes: Mapping[str, Any]) -> None:
    """Write a parameter file or a checkpoint, in place of an earlier one or of an empty file."""
    content, real = files.packed(arrays, notes), Path(os.path.realpath(path))
    with files.writing(path), locked(real.parent):
        if real.is_file() and real.stat().st_size:
            if not files.is_packed(real):
                raise _taken(path, "it is not a parameter file or a checkpoint of this engine")
            _refuse_if_needed(real, _other_models(real))
        write_file(real, content)


def read_model(folder: Path, program_file: str) -> tuple[Manifest, dict[str, HostArray]]:
    """Needs no right to write. Checksums show a save that is under way or was killed, and the lock gets past both."""
    path = _inside(folder, program_file)
    with contextlib.suppress(InputError):
        return _read_model(path)
    for _ in range(_READS if path.is_file() else 0):
        with contextlib.suppress(OSError), locked(folder):
            return _read_model(path)
        with contextlib.suppress(InputError):
            return _read_model(path)
    return _read_model(path)


def _read_model(path: Path) -> tuple[Manifest, dict[str, HostArray]]:
    manifest = read_manifest(path)
    arrays: dict[str, HostArray] = {}
    for name, checksum in manifest.files.items():
        stored = _unrenamed(path, checksum) if _unrenamed(path, checksum).exists() else _inside(path.parent, name)
        content = files.read(stored)
        if files.digest(content) != checksum:
            raise files.damaged(stored, f"it is not the file that {path.name} was saved with")
        arrays |= files.unpacked(content, stored)[0]
    if arrays.keys() != manifest.weights.keys():
        raise files.damaged(path, "its weights are not those in its files")
    return manifest, arrays


def read_manifest(path: Path) -> Manifest:
    try:
        return Manifest.model_validate(files.unsealed(files.read(path), path))
    except ValidationError as error:
        first: Any = error.errors()[0]
        raise files.damaged(path, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def _files_of(program: Path) -> dict[str, str]:
    """The checksums of the files of the model that is saved there, if one is. Anything else there is refused."""
    if not os.path.lexists(program):
        return {}
    if program.is_file():
        with contextlib.suppress(InputError):
            return read_manifest(program).files
        # A damaged program of ours may be replaced, but cannot say which files were its own.
        if not (content := program.read_bytes()) or _PROGRAM.match(content):
            return {}
    raise _taken(program, "it is not a model that this version of the engine saved")


def _other_models(file: Path) -> dict[str, dict[str, str]]:
    """The checksums of the files of each model beside `file`, by the name of its program."""
    models = {}
    for path in file.parent.iterdir():
        with contextlib.suppress(OSError, InputError):
            if path.is_file() and path.name != file.name:
                with path.open("rb") as stream:
                    if _OPENING.match(stream.read(64)):
                        models[path.name] = read_manifest(path).files
    return models


def _unshared(program: Path, name: str, checksum: str, others: Mapping[str, Mapping[str, str]]) -> list[Path]:
    """Where one file of a model lies, unless it has been replaced since or another model needs it."""
    file, unrenamed = _inside(program.parent, name), _unrenamed(program, checksum)
    if unrenamed.exists():
        return [unrenamed, *([file] if file.is_file() and files.is_packed(file) else [])]
    is_shared = any(listed.get(name) == checksum for listed in others.values())
    return [file] if not is_shared and file.is_file() and files.digest(file.read_bytes()) == checksum else []


def _refuse_if_needed(file: Path, models: Mapping[str, Mapping[str, str]]) -> None:
    for program, listed in models.items():
        if file.name in listed and listed[file.name] == files.digest(file.read_bytes()):
            raise _taken(file, f"the model {program} needs it")


def _taken(path: Path, reason: str) -> InputError:
    return InputError(f"{path} is not replaced, since {reason}; choose another name, or move it away")


def _file_name(program: Path, position: int, weight: str, is_free: Callable[[str], bool]) -> str:
    """The position keeps apart names that differ only in what a file name cannot hold."""
    start = f"{program.name.removesuffix('.json')}.{position}.{re.sub(r'[^A-Za-z0-9_.-]', '_', weight)[:100]}"
    marks = itertools.chain([""], (f"~{number}" for number in itertools.count(2)))
    return next(filter(is_free, (f"{start}{mark}.safetensors" for mark in marks)))


def _inside(folder: Path, name: str) -> Path:
    if name in ("", ".", "..") or re.search(r"[/\\:\0]", name):
        raise InputError(f"{name!r} is not the name of a file inside {folder}")
    return folder / name


def _unrenamed(program: Path, checksum: str) -> Path:
    """Where an interrupted save by an earlier release left a file of weights."""
    return program.with_name(f".{files.digest(program.name.encode())[:8]}.{checksum[:32]}.staged")

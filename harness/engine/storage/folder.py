"""A saved model's folder: one JSON file, and the safetensors files that it lists.

New weights are first written under staged names. Replacing the JSON file is then the one moment at which the
old model becomes the new, and a reader takes a staged file wherever a save did not get to renaming it.
"""

import contextlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError

from harness.errors import InputError
from harness.ops.arrays import Array

from . import files
from .graph import Stored, StoredGraph, StoredInput

PROGRAM_FILE = "model.json"


class StoredWeight(Stored):
    is_buffer: bool
    requires_grad: bool


class Manifest(Stored):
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
    if parameters_file is None:
        groups = {_file_name(path, position, name): [name] for position, name in enumerate(arrays)}
    else:
        groups = {parameters_file: list(arrays)}
    if any(_inside(folder, name) == path for name in groups):
        raise InputError(f"the program and the parameters cannot both be saved as {program_file!r}")
    earlier: list[Path] = []
    with contextlib.suppress(InputError):
        earlier = [_inside(folder, name) for name in read_manifest(path).files]
    sums = {}
    for name, members in groups.items():
        content = files.packed({member: arrays[member] for member in members}, {})
        sums[name] = files.digest(content)
        files.write(_staged(path, sums[name]), content)
    files.write(path, files.sealed({**manifest.model_dump(), "files": sums}).encode())
    try:
        for name, checksum in sums.items():
            _staged(path, checksum).replace(folder / name)
        for stale in [*earlier, *folder.glob(_staged(path, "*").name)]:
            if stale.name not in sums:
                stale.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {error.filename2 or error.filename}: {error.strerror}") from None


def read_model(folder: Path, program_file: str) -> tuple[Manifest, dict[str, Array]]:
    path = _inside(folder, program_file)
    manifest = read_manifest(path)
    arrays: dict[str, Array] = {}
    for name, checksum in manifest.files.items():
        stored = _staged(path, checksum) if _staged(path, checksum).exists() else _inside(folder, name)
        if files.digest(files.read(stored)) != checksum:
            raise files.damaged(stored, f"it is not the file that {path.name} was saved with")
        arrays |= files.unpacked(stored)[0]
    if arrays.keys() != manifest.weights.keys():
        raise files.damaged(path, "its weights are not those in its files")
    return manifest, arrays


def read_manifest(path: Path) -> Manifest:
    try:
        return Manifest.model_validate(files.unsealed(files.read(path), path))
    except ValidationError as error:
        first: Any = error.errors()[0]
        raise files.damaged(path, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def _file_name(program: Path, position: int, weight: str) -> str:
    """The position keeps apart names that differ only in what a file name cannot hold."""
    return f"{program.stem}.{position}.{re.sub(r'[^A-Za-z0-9_.-]', '_', weight)[:100]}.safetensors"


def _inside(folder: Path, name: str) -> Path:
    if name in ("", ".", "..") or re.search(r"[/\\:\0]", name):
        raise InputError(f"{name!r} is not the name of a file inside {folder}")
    return folder / name


def _staged(program: Path, checksum: str) -> Path:
    return program.with_name(f".{files.digest(program.name.encode())[:8]}.{checksum[:32]}.staged")

"""Files that are written whole or not at all, and refused by name when they are damaged."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from harness.errors import InputError
from harness.ops.arrays import Array

from ..place import to_host

FORMAT = 1
_NOTES = "parity_harness"


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def damaged(path: Path, problem: object) -> InputError:
    return InputError(f"{path} is damaged: {problem}")


def read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def write(path: Path, content: bytes) -> None:
    """At every moment, `path` holds either all of what it held or all of `content`."""
    unfinished = path.with_name(f".{digest(path.name.encode())[:16]}.{os.getpid()}.unfinished")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with unfinished.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def sealed(document: Mapping[str, Any]) -> str:
    """JSON with the format's version and a checksum."""
    body = {"format": FORMAT, **document}
    return json.dumps({**body, "sha256": digest(json.dumps(body).encode())})


def unsealed(text: str | bytes, path: Path) -> dict[str, Any]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise damaged(path, error) from None
    if not isinstance(document, dict) or not isinstance(document.get("format"), int):
        raise InputError(f"{path} was not saved by this engine")
    if document["format"] > FORMAT:
        raise InputError(f"{path} has format {document['format']}, and this version reads up to {FORMAT}; upgrade")
    if document.pop("sha256", None) != digest(json.dumps(document).encode()):
        raise damaged(path, "its checksum does not match")
    return document


def packed(arrays: Mapping[str, Array], notes: Mapping[str, Any]) -> bytes:
    """A safetensors file whose metadata holds `notes` and each array's checksum."""
    stored = {name: np.asarray(to_host(array), order="C") for name, array in arrays.items()}
    sums = {name: _checksum(array) for name, array in stored.items()}
    return safetensors.numpy.save(stored, metadata={_NOTES: sealed({**notes, "arrays": sums})})


def unpacked(path: Path) -> tuple[dict[str, Array], dict[str, Any]]:
    """The arrays in the order they were saved, and the notes."""
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            text = (file.metadata() or {}).get(_NOTES, "null")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except OSError:
        raise InputError(f"cannot read {path}: it is missing, or is not a readable file") from None
    except (safetensors.SafetensorError, TypeError) as error:
        raise damaged(path, error) from None
    notes = unsealed(text, path)
    if {name: _checksum(array) for name, array in arrays.items()} != notes.get("arrays"):
        raise damaged(path, "its arrays do not match their checksums")
    return {name: arrays[name] for name in notes["arrays"]}, notes


def _checksum(array: Array) -> str:
    return digest(f"{array.dtype}{array.shape}".encode() + array.tobytes())

"""Files that carry checksums, and are refused by name when they are damaged."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from harness.errors import InputError
from harness.ops.arrays import Array, HostArray

from ..place import to_host

FORMAT = 1
_NOTES = "parity_harness"
_DTYPES = {"BF16": "bfloat16", "F16": "float16", "F32": "float32", "F64": "float64", "I64": "int64", "BOOL": "bool"}
_LENGTH_BYTES = 8
"""A safetensors file starts with the length of its header."""


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def damaged(path: Path, problem: object) -> InputError:
    return InputError(f"{path} is damaged: {problem}")


def read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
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


def is_packed(path: Path) -> bool:
    """Whether the file begins as `packed` begins it. The rest may be damaged."""
    opening = f'{{"__metadata__":{{"{_NOTES}":'.encode()
    with path.open("rb") as file:
        return file.read(_LENGTH_BYTES + len(opening))[_LENGTH_BYTES:] == opening


def unpacked(content: bytes, path: Path) -> tuple[dict[str, HostArray], dict[str, Any]]:
    """The arrays in the order they were saved, and the notes."""
    try:
        # Not `safetensors.numpy.load`, which has no bfloat16.
        arrays = {
            name: np.frombuffer(stored["data"], _DTYPES[stored["dtype"]]).reshape(stored["shape"])
            for name, stored in safetensors.deserialize(content)  # type: ignore[no-untyped-call]
        }
    except safetensors.SafetensorError as error:
        raise damaged(path, error) from None
    except KeyError:  # A dtype that the engine lacks.
        raise InputError(f"{path} was not saved by this engine") from None
    header = json.loads(content[_LENGTH_BYTES : _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES], "little")])
    text = (header.get("__metadata__") or {}).get(_NOTES, "null")
    notes = unsealed(text, path)
    if {name: _checksum(array) for name, array in arrays.items()} != notes.get("arrays"):
        raise damaged(path, "its arrays do not match their checksums")
    return {name: arrays[name] for name in notes["arrays"]}, notes


def _checksum(array: HostArray) -> str:
    return digest(f"{array.dtype}{array.shape}".encode() + array.tobytes())

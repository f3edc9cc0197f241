"""Reads the data files that a case names."""

import gzip
import hashlib
import io
import math
import struct
import zipfile
import zlib
from collections import Counter
from pathlib import Path
from typing import IO

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from harness.errors import unknown_name
from harness.ops.arrays import Array

from .limits import MAX_ELEMENTS

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_END_OF_LINE = "<eos>"


class DataError(Exception):
    """A data file is missing, or is not what the case says."""


class DataFiles:
    """Looks beside the case, then in the data folder, and hashes what it reads."""

    def __init__(self, case_path: Path, data_dir: Path | None) -> None:
        self._folders = [case_path.parent, *([data_dir] if data_dir else [])]
        self._hash = hashlib.sha256()

    @property
    def hash(self) -> str:
        return self._hash.hexdigest()

    def find(self, name: str) -> Path | None:
        # A case typed on Windows names the same file.
        paths = (folder / name.replace("\\", "/") for folder in self._folders)
        return next((path for path in paths if path.is_file()), None)

    def array(self, name: str, key: str | None, default_key: str) -> Array:
        path = self._require(name)
        try:
            with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
                array = _read_array(stream, key, default_key)  # type: ignore[arg-type]
        except (EOFError, OSError, ValueError, struct.error, zipfile.BadZipFile, zlib.error) as error:
            raise DataError(f"the data file {path} is cut off or damaged: {error}") from None
        except DataError as error:
            raise DataError(f"the data file {path} {error}") from None
        self._hash.update(repr((array.shape, array.dtype)).encode() + array.tobytes())
        return array

    def tokens(self, name: str, vocabulary: int) -> Array:
        """Words as ids, the most frequent first. The last id also stands for all rarer words."""
        path = self._require(name)
        try:
            lines = path.read_text(encoding="utf-8-sig").splitlines()
        except (OSError, UnicodeDecodeError) as error:
            raise DataError(f"the text file {path} cannot be read as UTF-8: {error}") from None
        words = [word for line in lines if line.strip() for word in (*line.split(), _END_OF_LINE)]
        ids = {word: min(rank, vocabulary - 1) for rank, (word, _) in enumerate(Counter(words).most_common())}
        stream = np.array([ids[word] for word in words], dtype=np.int64)
        self._hash.update(stream.tobytes())
        return stream

    def weights(self, name: str) -> dict[str, Array]:
        path = self._require(name)
        try:
            content = path.read_bytes()
            arrays: dict[str, Array] = safetensors.numpy.load(content)
        except (OSError, SafetensorError, KeyError) as error:
            raise DataError(f"the weights file {path} is cut off or damaged: {error}") from None
        self._hash.update(content)
        return arrays

    def _require(self, name: str) -> Path:
        path = self.find(name)
        if path is None:
            _, *data_dir = self._folders
            rest = f" or in {data_dir[0]}" if data_dir else "; name its folder with --data-dir"
            raise DataError(f"the data file {name} is not beside the case{rest}")
        if (size := path.stat().st_size) > 8 * MAX_ELEMENTS:
            raise DataError(f"the data file {path} has {size:,} bytes; the limit is {8 * MAX_ELEMENTS:,}")
        return path


def _read_array(stream: IO[bytes], key: str | None, default_key: str) -> Array:
    magic = stream.read(4)
    stream.seek(0)
    if magic.startswith(b"PK"):
        with zipfile.ZipFile(stream) as archive:
            members = {member.removesuffix(".npy"): member for member in archive.namelist()}
            key = key or (next(iter(members)) if len(members) == 1 else default_key)
            if key not in members:
                raise DataError(f"needs `key` to pick an array: {unknown_name('array', key, members)}")
            with archive.open(members[key]) as member:
                return _read_npy(member)
    if magic == b"\x93NUM":
        return _read_npy(stream)
    if len(magic) == 4 and magic[:2] == b"\0\0" and magic[2] in _IDX_TYPES:
        stream.read(4)
        shape = struct.unpack(f">{magic[3]}I", stream.read(4 * magic[3]))
        return _read_elements(stream, shape, np.dtype(_IDX_TYPES[magic[2]])).reshape(shape)
    raise DataError("is not a .npy, .npz or IDX file (the name of a gzipped one ends in .gz)")


def _read_npy(stream: IO[bytes]) -> Array:
    major, _ = np.lib.format.read_magic(stream)
    read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    shape, by_columns, dtype = read_header(stream)
    if dtype.kind not in "biuf":
        raise DataError(f"holds {dtype} values, which are not real numbers")
    return _read_elements(stream, shape, dtype).reshape(shape, order="F" if by_columns else "C")


def _read_elements(stream: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Array:
    count = math.prod(shape)
    if count > MAX_ELEMENTS:
        raise DataError(f"holds {count:,} values; the limit is {MAX_ELEMENTS:,}")
    # Asking for more than is due makes gzip reach its checksum.
    content = stream.read(count * dtype.itemsize + io.DEFAULT_BUFFER_SIZE)
    if len(content) < count * dtype.itemsize:
        raise DataError(f"is cut off: it should hold {count:,} values, and has {len(content) // dtype.itemsize:,}")
    return np.frombuffer(content, dtype, count)

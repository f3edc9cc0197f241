"""Reads the data files that a case names."""

import gzip
import io
import json
import math
import struct
import tokenize
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from harness.errors import unknown_name
from harness.ops.arrays import HostArray

from .data_cache import content_key, joint_hash, shared
from .data_error import DataError
from .limits import DEFAULT_MEMORY_GIB, GIB, MAX_ELEMENTS
from .sources import Rows

if TYPE_CHECKING:
    from .weight_formats import StateDict

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_END_OF_LINE = "<eos>"
_BYTES_A_LETTER = 10
"""What a text takes as a list of words."""
_DAMAGE = EOFError, OSError, RuntimeError, SyntaxError, ValueError
_SHARD_INDEX = ".index.json"


@dataclass(frozen=True)
class _Weights:
    state: "StateDict"
    nbytes: int


class DataFiles:
    """Looks beside the case, then in the data folder, and hashes what it reads."""

    def __init__(self, case_path: Path, data_dir: Path | None, memory: int = DEFAULT_MEMORY_GIB * GIB) -> None:
        """The data may take half of `memory`, since reading a file holds it twice."""
        self._folders = [case_path.parent, *([data_dir] if data_dir else [])]
        self._parts: list[tuple[Hashable, Callable[[], Iterable[Any]]]] = []
        self._sizes: dict[Hashable, int] = {}
        self._most_bytes = memory // 2

    @property
    def hash(self) -> str:
        return joint_hash(self._parts)

    def find(self, name: str) -> Path | None:
        # A case typed on Windows names the same file.
        paths = (folder / name.replace("\\", "/") for folder in self._folders)
        return next((path for path in paths if path.is_file()), None)

    def array(self, name: str, key: str | None, default_key: str) -> Rows:
        path = self._require(name)

        def read() -> Rows:
            with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
                return Rows(_read_array(stream, key, default_key))  # type: ignore[arg-type]

        with _reading("data", path):
            may_be_archive = path.suffix == ".gz" or zipfile.is_zipfile(path)
            identity = content_key(path), path.suffix, key or (may_be_archive and default_key)
            rows = shared(identity, read)
            array = rows.values
            self._take(identity, rows.nbytes, lambda: [repr((array.shape, array.dtype)).encode(), array.ravel()])
        return rows

    def tokens(self, name: str, vocabulary: int) -> HostArray:
        """Words as ids, the most frequent first. The last id also stands for all rarer words."""
        path = self._require(name)
        with _reading("text", path):
            self._require_room(_BYTES_A_LETTER * path.stat().st_size)
            identity = content_key(path), vocabulary
            stream = shared(identity, lambda: _read_tokens(path, vocabulary))
            self._take(identity, stream.nbytes, lambda: [stream])
        return stream

    def weights(self, name: str) -> "StateDict":
        """From one file, or from the shards that a Hugging Face index lists."""
        from .weight_formats import StateDict  # Here, since few cases need ml_dtypes.

        path = self._require(name)
        if not path.name.endswith(_SHARD_INDEX):
            return self._state_dict(path)
        with _reading("weights", path):
            index = json.loads(path.read_bytes())
            listed = index.get("weight_map") if isinstance(index, dict) else None
            if not isinstance(listed, dict) or not all(isinstance(shard, str) for shard in listed.values()):
                raise DataError("needs a `weight_map` from names to files")
        shards = {shard: self._state_dict(path.parent / shard) for shard in dict.fromkeys(listed.values())}
        for tensor, shard in listed.items():
            if tensor not in shards[shard].tensors:
                raise DataError(f"the weights file {path} lists {tensor!r} in {shard}, which does not hold it")
        tensors = {tensor: shards[shard].tensors[tensor] for tensor, shard in listed.items()}
        return StateDict(tensors, any(each.is_paddle for each in shards.values()))

    def _state_dict(self, path: Path) -> "StateDict":
        from .weight_formats import read_state_dict

        with _reading("weights", path):
            self._require_room(size := path.stat().st_size)
            identity = content_key(path)
            loaded = shared(identity, lambda: _Weights(read_state_dict(path.read_bytes(), self._most_bytes), size))
            self._take(identity, size, lambda: [path.read_bytes()])
        return loaded.state

    def _take(self, identity: Hashable, size: int, buffers: Callable[[], Iterable[Any]]) -> None:
        if identity not in self._sizes:
            self._require_room(size)
        self._sizes[identity] = size
        self._parts.append((identity, buffers))

    def _require_room(self, size: int) -> None:
        if (total := size + sum(self._sizes.values())) > self._most_bytes:
            raise DataError(
                f"brings the case's data to {total / GIB:,.1f} GiB, and the limit is {self._most_bytes / GIB:g} GiB, "
                "half of `memory_gib`"
            )

    def _require(self, name: str) -> Path:
        path = self.find(name)
        if path is None:
            _, *data_dir = self._folders
            rest = f" or in {data_dir[0]}" if data_dir else "; name its folder with --data-dir"
            raise DataError(f"the data file {name} is not beside the case{rest}")
        if (size := path.stat().st_size) > 8 * MAX_ELEMENTS:
            raise DataError(f"the data file {path} has {size:,} bytes; the limit is {8 * MAX_ELEMENTS:,}")
        return path


@contextmanager
def _reading(kind: str, path: Path) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"the {kind} file {path} {error}") from None
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise DataError(f"the {kind} file {path} cannot be read: {error.strerror}") from None
    except (*_DAMAGE, struct.error, tokenize.TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"the {kind} file {path} is cut off or damaged: {error}") from None


def _read_tokens(path: Path, vocabulary: int) -> HostArray:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise DataError(f"cannot be read as UTF-8: {error}") from None
    words = [word for line in lines if line.strip() for word in (*line.split(), _END_OF_LINE)]
    ids = {word: min(rank, vocabulary - 1) for rank, (word, _) in enumerate(Counter(words).most_common())}
    return np.fromiter((ids[word] for word in words), np.int64, len(words))


def _read_array(stream: IO[bytes], key: str | None, default_key: str) -> HostArray:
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


def _read_npy(stream: IO[bytes]) -> HostArray:
    major, _ = np.lib.format.read_magic(stream)
    read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    shape, by_columns, dtype = read_header(stream)
    if dtype.kind not in "biuf":
        raise DataError(f"holds {dtype} values, which are not real numbers")
    return _read_elements(stream, shape, dtype).reshape(shape, order="F" if by_columns else "C")


def _read_elements(stream: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> HostArray:
    count = math.prod(shape)
    if count > MAX_ELEMENTS:
        raise DataError(f"holds {count:,} values; the limit is {MAX_ELEMENTS:,}")
    # Asking for more than is due makes gzip reach its checksum.
    content = stream.read(count * dtype.itemsize + io.DEFAULT_BUFFER_SIZE)
    if len(content) < count * dtype.itemsize:
        raise DataError(f"is cut off: it should hold {count:,} values, and has {len(content) // dtype.itemsize:,}")
    return np.frombuffer(content, dtype, count)

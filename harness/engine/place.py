"""Where arrays live: on the host with NumPy, or on a GPU with CuPy."""

import contextlib
import functools
import importlib
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.errors import InputError, SkippedError
from harness.ops.arrays import Array
from harness.ops.sparse import SparseRows

_ALWAYS_ACTIVE = contextlib.nullcontext()


@dataclass(frozen=True)
class Place:
    """`cpu`, `cpu:1`, `cuda` or `cuda:0`. The CPU places all share the host's memory."""

    kind: str = "cpu"
    index: int = 0

    @classmethod
    def parse(cls, place: "str | Place") -> "Place":
        if isinstance(place, Place):
            return place
        found = re.fullmatch(r"(cpu|cuda)(?::([0-9]{1,4}))?", str(place))
        if not found:
            raise InputError(f"unknown place {place!r}; write cpu, cuda, or either with a number, as in cuda:0")
        return cls(found[1], int(found[2] or 0))

    def put(self, array: Array) -> Array:
        """The array on this place. One that is already there is not copied."""
        if isinstance(array, SparseRows):
            return SparseRows(self.put(array.rows), self.put(array.values), array.height)
        if self.kind == "cpu":
            return to_host(array)
        with self.active():
            return _cupy().asarray(array)

    def active(self) -> contextlib.AbstractContextManager[object]:
        """Inside this context, kernels make their arrays on this place."""
        if self.kind == "cpu":
            return _ALWAYS_ACTIVE
        device: contextlib.AbstractContextManager[object] = _cupy().cuda.Device(self.index)
        return device

    def __str__(self) -> str:
        return f"{self.kind}:{self.index}"


def to_host(array: Array) -> Array:
    """The same values as a NumPy array, or as `SparseRows` of NumPy arrays. A host array is not copied."""
    if isinstance(array, np.ndarray):
        return array
    if isinstance(array, SparseRows):
        return SparseRows(to_host(array.rows), to_host(array.values), array.height)
    return array.get() if hasattr(array, "get") else np.asarray(array)


@functools.cache
def keep_heap_warm() -> None:
    """Spare each step from faulting its arrays' pages in anew, which can take a third of its time.

    glibc keeps up to twice the largest block that it has seen freed, if that is under 32 MiB.
    """
    np.empty(31 << 20, np.uint8)


def gpu_count() -> int:
    """The number of CUDA devices. Raises `SkippedError`, with the reason, if there is none."""
    runtime = _cupy().cuda.runtime
    try:
        return int(runtime.getDeviceCount())
    except runtime.CUDARuntimeError as error:
        raise SkippedError(f"CuPy finds no CUDA device: {error}") from error


def _cupy() -> Any:
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        raise SkippedError("CuPy is not installed: pip install 'parity-harness[cuda13]', or [cuda12]") from error

"""Follows the data from op to op, and takes a fingerprint of each shadow. It knows no framework."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .dtypes import HUGE
from .events import Site, Value
from .sketches import row_sketch

_CHUNK = 1 << 15
_FEWEST_KEPT = 16
_MOST_ROWS = 1 << 14
_FLOAT16_MIN = -65504.0


def is_masked(values: Any) -> Any:
    """A mask is minus infinity, -1e9 or the least number of a dtype, which a score may have been added to."""
    return (values < -HUGE) | (np.abs(values - _FLOAT16_MIN) < 256) | (np.abs(values + 1e9) < 256)


def sums_of(shadow: Any) -> list[float]:
    flat, totals = shadow.ravel(order="K"), np.zeros(6)
    if flat.dtype.kind == "c":
        flat = flat.view(np.float64)
    with np.errstate(all="ignore"):
        for start in range(0, flat.size, _CHUNK):
            part = flat[start : start + _CHUNK]
            count, squares = part.size, part @ part
            if not squares < _FLOAT16_MIN**2 / 2:
                part = part[(part < HUGE) & ~is_masked(part)]
                squares = part @ part
            sizes = np.abs(part)
            totals += (count, count - part.size, part.sum(), sizes.sum(), squares, part @ sizes)
    return [float(total) for total in totals]


def _rows_of(shadow: Any) -> list[Any]:
    forms = [shadow, shadow.reshape(len(shadow), -1)] if shadow.ndim > 2 else [shadow]
    return [row_sketch(each) for each in forms if math.prod(each.shape[:-1]) <= _MOST_ROWS]


@dataclass
class Seen:
    """A float tensor, as an op reads or writes it."""

    storage: Hashable
    """The same for tensors that share memory."""
    part: Hashable
    """Where in that memory it lies."""
    shape: tuple[int, ...]
    dtype: str
    shadow: Callable[[], Any]
    """Gives a NumPy array in float64."""
    name: str = ""


class Tracer:
    def __init__(
        self,
        send: Callable[[Value], None],
        keep: Container[int] = (),
        room: int = 0,
        has_rows: bool = False,
        only_kept: bool = False,
    ) -> None:
        """Whole shadows are kept of the values in `keep`, and of the others until they have `room` elements in all."""
        self._send, self._keep, self._room, self._only_kept = send, keep, room, only_kept
        self._latest: dict[Hashable, tuple[int, int]] = {}
        """For each storage: the value that was last written to it, and its size."""
        self._views: dict[tuple[int, Hashable], int] = {}
        self.next_id, self._has_rows, self._whole_room = 0, has_rows, room

    def restart(self) -> None:
        """From now on, a tensor that is there already counts as one that no op wrote."""
        self._latest.clear()
        self._views.clear()
        self._room = self._whole_room

    def forget(self, storage: Hashable) -> None:
        self._latest.pop(storage, None)

    def read(self, tensor: Seen, site: Site) -> int:
        """The id of the value that it holds."""
        if tensor.storage not in self._latest:
            return self.wrote(tensor, "", site, [])
        latest, size = self._latest[tensor.storage]
        if size == math.prod(tensor.shape):
            return latest
        if (latest, tensor.part) not in self._views:
            self._views[latest, tensor.part] = self._value(tensor, "view", site, [latest], 0.0, {}, {})
        return self._views[latest, tensor.part]

    def wants(self, size: int) -> bool:
        """Whether the next value will be kept whole."""
        return self.next_id in self._keep or size * _FEWEST_KEPT <= self._room

    def wrote(
        self,
        tensor: Seen,
        op: str,
        site: Site,
        inputs: list[int],
        drift: float = 0.0,
        arguments: Mapping[str, Any] | None = None,
        operands: Mapping[str, Any] | None = None,
    ) -> int:
        size = math.prod(tensor.shape)
        earlier = self._latest.get(tensor.storage)
        # What writes a part of a tensor leaves the rest as it was.
        is_part = earlier is not None and earlier[1] != size
        inputs = [*inputs, earlier[0]] if earlier and is_part else inputs
        number = self._value(tensor, op, site, inputs, drift, arguments or {}, operands or {})
        self._latest[tensor.storage] = number, -1 if is_part else size
        return number

    def _value(
        self,
        tensor: Seen,
        op: str,
        site: Site,
        inputs: list[int],
        drift: float,
        arguments: Mapping[str, Any],
        operands: Mapping[str, Any],
    ) -> int:
        if self._only_kept and self.next_id not in self._keep:
            self.next_id += 1
            return self.next_id - 1
        shadow = tensor.shadow()
        value = Value(self.next_id, op, site, list(dict.fromkeys(inputs)), list(tensor.shape), tensor.dtype, [], drift)
        value.sums, value.arguments, value.name = sums_of(shadow), dict(arguments), "" if op else tensor.name
        if self._has_rows and shadow.dtype.kind == "f" and (op or not value.name.count(".")):
            value.rows = _rows_of(shadow)
        if self.wants(shadow.size):
            value.shadow, value.operands = np.array(shadow), dict(operands)
            self._room -= shadow.size + sum(each.size for each in operands.values())
        self.next_id += 1
        self._send(value)
        return value.id

"""Takes another run's starting weights and batches, which the command that started this one puts in a folder."""

from __future__ import annotations

import collections
import itertools
import json
import os
import time
from pathlib import Path
from typing import Any

import numpy as np

from ..dtypes import UNITS, widened
from ..events import Sink
from .access import Access
from .events import Asking, Model

INDEX = "index.json"
BATCHES = "batches"
_POLL = 0.01


def slot_of(shape: Any, is_float: bool) -> str:
    """Tensors of one slot can stand for each other, whatever their number of samples."""
    return "-".join(["float" if is_float else "integer", *(str(size) for size in list(shape)[1:] if size != 1)])


class Gifts:
    def __init__(self, access: Access, sink: Sink, folder: str | None) -> None:
        self._access, self._sink, self._folder = access, sink, folder and Path(folder)
        self._tickets = itertools.count()
        self._step = 0
        self._taken: collections.Counter[str] = collections.Counter()
        """For each slot and turn, the samples that this step has used."""
        self._turns: collections.Counter[str] = collections.Counter()
        """For each slot, the tensors of this pass."""
        self._replaced: list[tuple[Any, Any]] = []

    def take_weights(self, model: Model, tensors: dict[str, list[Any]]) -> None:
        if not self._folder:
            return
        answer = self._folder / f"{os.getpid()}-{next(self._tickets)}"
        self._sink.send(Asking(model, answer.name))
        while not (answer / INDEX).exists():
            if not self._folder.exists():
                # The command that started this program is gone.
                os._exit(1)
            time.sleep(_POLL)
        index = json.loads((answer / INDEX).read_text())
        for number, name in enumerate(index["names"]):
            values = np.load(answer / f"{number}.npy")
            is_same = index["overwrite"] or self._is_rounding_of(tensors[name][0], values)
            for tensor in tensors[name] if is_same else ():
                if index["overwrite"]:
                    self._access.overwrite(tensor, values)
                self._access.start_shadow(tensor, values)

    def _is_rounding_of(self, tensor: Any, values: Any) -> bool:
        real, unit = widened(self._access.real(tensor)), UNITS[self._access.dtype(tensor)]
        # The second term is half the spacing of float16's smallest numbers.
        return bool((np.abs(real - values) <= unit * np.abs(values) + 2.0**-25 * (unit == UNITS["float16"])).all())

    def take_batch(self, tensor: Any) -> bool:
        """Each rank has its share of the step's samples, and each of its passes takes the next ones."""
        if not self._folder or not (self._folder / BATCHES).exists() or not self._access.has_gradients():
            return False
        if any(tensor is each for each, _ in self._replaced):
            return True
        slot = slot_of(tensor.shape, self._access.dtype(tensor) in UNITS)
        key = f"{slot}.{self._turns[slot]}"
        self._turns[slot] += 1
        file = self._folder / BATCHES / f"{self._step}.{key}.npy"
        if not file.exists():
            return False
        rank, ranks = self._access.ranks()
        share = np.array_split(np.load(file), ranks)[rank]
        samples = share[self._taken[key] :][: tensor.shape[0]]
        if len(samples) < tensor.shape[0]:
            return False
        self._taken[key] += len(samples)
        self._replaced.append((tensor, self._access.stored(tensor)))
        self._write(tensor, samples.reshape(list(tensor.shape)))
        return True

    def _write(self, tensor: Any, values: Any) -> None:
        self._access.overwrite(tensor, values)
        if self._access.dtype(tensor) in UNITS:
            self._access.start_shadow(tensor, values)

    def pass_ends(self) -> None:
        """A batch may be a view of the program's data set, which gets its own values back."""
        self._turns.clear()
        while self._replaced:
            self._write(*self._replaced.pop())

    def step_ends(self, is_made: bool) -> None:
        self._step += is_made
        self._taken.clear()

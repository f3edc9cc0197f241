"""What a pass leaves in its layers' Python attributes, such as a counter or a hidden state, for the next step."""

import copy
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.adapter.models import Given, Model, Run, containers_of, has_attributes, items_of, refill, same_items
from harness.ops.dtypes import FLOATS

_DEEPEST = 6
_GONE = object()


@dataclass(frozen=True)
class Change:
    container: Any
    """One of the user's own, such as a layer's `__dict__`."""
    contents: Any
    """A dict's entries that changed, or all the items of a list. Each tensor is a `Given`."""


class Attributes:
    """Of one pass. The model puts them back when it ends."""

    def __init__(self, model: Model, run: Run, changes: list[Change]) -> None:
        """Makes the changes that the steps before have left."""
        self._model, self._run = model, run
        self._before = [(held, items_of(held)) for held in containers_of(model.owners.values())]
        self._named = {id(run.weight(name)) for name in (*model.weights, *model.other_buffers)}
        self._tensors: dict[int, Any] = {}
        for change in changes:
            contents = _copied(change.contents, self._made)
            if isinstance(change.container, dict):
                contents = [
                    (key, each) for key, each in (dict(change.container) | contents).items() if each is not _GONE
                ]
            refill(change.container, contents)

    def changes(self) -> list[Change]:
        """From the model as the user gave it."""
        found = []
        for held, items in self._before:
            if not same_items(held, items):
                contents = self._entries(held, dict(items)) if isinstance(held, dict) else items_of(held)
                found.append(Change(held, _copied(contents, self._stored)))
        return found

    def _entries(self, now: dict[Any, Any], before: dict[Any, Any]) -> dict[Any, Any]:
        changed = {key: value for key, value in now.items() if self._is_new(value, before.get(key, _GONE))}
        return changed | {key: _GONE for key in before if key not in now}

    def _is_new(self, value: Any, old: Any) -> bool:
        """A buffer that is rebound, and keeps its shape, is carried by its name."""
        is_named = id(old) in self._named and self._model.is_tensor(value) and value.shape == old.shape
        return value is not old and not is_named

    def _stored(self, value: Any) -> Any:
        # A parameter, which is of a subclass, must stay the same object.
        if not self._model.is_tensor(value) or type(value).__name__ != "Tensor" or id(value) in self._named:
            return value
        if id(value) not in self._tensors:
            real, shadow, _ = self._run.observe(value)
            values, dtype = shadow if real is None else real, str(value.dtype).rpartition(".")[2]
            assert values is not None
            self._tensors[id(value)] = Given(values, dtype, shadow=shadow if dtype in FLOATS else None)
        return self._tensors[id(value)]

    def _made(self, value: Any) -> Any:
        if not isinstance(value, Given):
            return value
        if id(value) not in self._tensors:
            self._tensors[id(value)] = self._run.tensor(value, "")
        return self._tensors[id(value)]


def counters_of(model: Model, changes: list[Change]) -> dict[str, int]:
    """The integers among the changes, by their path."""
    paths = {id(vars(owner)): path for path, owner in model.owners.items()}
    return {
        f"{paths[id(change.container)]}.{key}".lstrip("."): value
        for change in changes
        if id(change.container) in paths
        for key, value in change.contents.items()
        if isinstance(value, int)
    }


def _copied(value: Any, convert: Callable[[Any], Any], depth: int = _DEEPEST) -> Any:
    """Each pass of a step starts from the same values, so none may get a list or an object that another has had."""
    if (converted := convert(value)) is not value or not depth:
        return converted
    if isinstance(value, np.ndarray | set):
        return value.copy()
    if isinstance(value, tuple):
        items = [_copied(each, convert, depth - 1) for each in value]
        return value if same_items(value, items) else getattr(type(value), "_make", type(value))(items)
    if not isinstance(value, dict | list | deque) and not has_attributes(value):
        return value
    try:
        duplicate = copy.copy(value)
    except Exception:
        duplicate = value
    if duplicate is value:
        return value  # Such as an open file, or a logger.
    held = duplicate if isinstance(duplicate, dict | list | deque) else vars(duplicate)
    for key, each in list(held.items() if isinstance(held, dict) else enumerate(held)):
        held[key] = _copied(each, convert, depth - 1)
    return duplicate

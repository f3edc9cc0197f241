"""Finds and replaces the tensors inside tuples, lists, mappings and dataclasses."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any


def children(tree: Any) -> dict[Any, Any]:
    """By key, position or field. What is not a container has none."""
    if isinstance(tree, Mapping):
        return dict(tree)
    if isinstance(tree, tuple | list):
        return dict(enumerate(tree))
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        return {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    return {}


def _sequence(kind: Any, items: Iterable[Any]) -> Any:
    # A named tuple takes its items one by one, or through `_make`.
    return getattr(kind, "_make", kind)(items)


def leaves(tree: Any, is_leaf: Callable[[Any], bool]) -> dict[str, Any]:
    """The leaves in order, by a label such as `[1][0]` or `['logits']`."""
    found = {}
    pending = [("", tree)]
    while pending:
        label, node = pending.pop()
        if is_leaf(node):
            found[label] = node
        else:
            pending += reversed([(f"{label}[{key!r}]", child) for key, child in children(node).items()])
    return found


def replaced(tree: Any, replacements: Mapping[int, Any]) -> Any:
    """The tree with the objects of these ids replaced. Containers with no change are kept, not copied."""
    if id(tree) in replacements:
        return replacements[id(tree)]
    old = children(tree)
    new = {key: replaced(child, replacements) for key, child in old.items()}
    changed = {key: child for key, child in new.items() if child is not old[key]}
    if not changed:
        return tree
    if isinstance(tree, tuple):
        return _sequence(type(tree), new.values())
    result = copy.copy(tree)
    for key, child in changed.items():
        if isinstance(tree, Mapping | list):
            result[key] = child
        else:
            object.__setattr__(result, key, child)
    return result


@dataclasses.dataclass(frozen=True)
class Nest:
    """A value without its tensors. Two are equal if the values differ in their tensors alone.

    It opens only tuples, lists and dicts, which a saved program can describe. All else is a constant.
    """

    kind: type | None
    """None marks the place of a tensor."""
    keys: tuple[Any, ...] = ()
    parts: tuple["Nest", ...] | None = None
    constant: Any = None

    @classmethod
    def of(cls, value: Any, tensor_kinds: Any) -> tuple["Nest", list[Any]]:
        tensors: list[Any] = []
        return cls._take(value, tensor_kinds, tensors), tensors

    @classmethod
    def _take(cls, value: Any, tensor_kinds: Any, tensors: list[Any]) -> "Nest":
        if isinstance(value, tensor_kinds):
            tensors.append(value)
            return _TENSOR
        if not isinstance(value, tuple | list | dict):
            return cls(type(value), constant=value)
        inner = children(value)
        parts = tuple(cls._take(item, tensor_kinds, tensors) for item in inner.values())
        return cls(type(value), tuple(inner) if isinstance(value, dict) else (), parts)

    def fill(self, tensors: Sequence[Any]) -> Any:
        return self._put(iter(tensors))

    def _put(self, tensors: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(tensors)
        if self.parts is None:
            return self.constant
        items = [part._put(tensors) for part in self.parts]
        if issubclass(self.kind, dict):
            return dict(zip(self.keys, items, strict=True))
        return _sequence(self.kind, items)


_TENSOR = Nest(None)

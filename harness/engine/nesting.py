"""Takes the tensors out of tuples, lists and dicts, and puts others in their places."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Nest:
    """A value without its tensors. Two are equal if the values differ in their tensors alone."""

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
        keys, items = (tuple(value), value.values()) if isinstance(value, dict) else ((), value)
        return cls(type(value), keys, tuple(cls._take(item, tensor_kinds, tensors) for item in items))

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
        # A named tuple takes its items one by one, or through `_make`.
        make: Any = getattr(self.kind, "_make", self.kind)
        return make(items)


_TENSOR = Nest(None)

"""Calls that only move elements. Where the catalogue has no op of the name, NumPy says which element goes where."""

from collections.abc import Callable
from typing import Any

import numpy as np

from harness.adapter import HostArray, UnsupportedError
from harness.adapter.calls import Expression, apply

from .given import Given, Output, Reader, by_row, flat, reads

Move = Callable[[Given, HostArray], Any]


def _moving(move: Move) -> Reader:
    """`move` does to an array of positions what the call does to its input. It gives an array, or a list of them."""

    def read(given: Given) -> list[Output]:
        shape = given.arguments["x"].shape
        x = given.take("x", flat)
        try:
            moved = move(given, np.arange(x.size).reshape(shape))
        except (IndexError, ValueError, TypeError) as error:
            raise UnsupportedError(f"these arguments ({error})") from None
        parts = [np.asarray(each) for each in (moved if isinstance(moved, list) else [moved])]
        if given.upstream:
            used = [(part, grad) for part, grad in zip(parts, given.upstream, strict=False) if grad is not None]
            parts, given.upstream = ([np.concatenate(list(map(flat, each)))] for each in zip(*used, strict=True))
        return [Output(apply("index", x, part)) for part in parts]

    return read


def _index(given: Given) -> tuple[Any, ...]:
    def part(value: Any) -> Any:
        if isinstance(value, dict):
            return slice(*value["slice"])
        return ... if isinstance(value, str) else value

    return tuple(map(part, given.arguments["index"]))


def _split(given: Given, x: HostArray) -> list[HostArray]:
    sections, axis = given["sections"], given["axis"]
    if not isinstance(sections, list):
        return list(np.split(x, sections, axis))
    sizes = [x.shape[axis] - sum(sections) - 1 if size == -1 else size for size in sections]
    return list(np.split(x, np.cumsum(sizes)[:-1], axis))


def _squeeze(given: Given, x: HostArray) -> HostArray:
    """An axis that is longer than 1 stays."""
    axes = np.ravel(given["axis"]).tolist() or range(x.ndim)
    return x.squeeze(tuple({axis % x.ndim for axis in axes if x.ndim and x.shape[axis] == 1}))


def _unsqueeze(given: Given, x: HostArray) -> HostArray:
    for axis in np.ravel(given["axis"]):
        x = np.expand_dims(x, axis)
    return x


def _expand(given: Given, x: HostArray) -> HostArray:
    shape = np.ravel(given["shape"]).astype(int).tolist()
    return np.broadcast_to(x, [x.shape[at - len(shape)] if size == -1 else size for at, size in enumerate(shape)])


def _slice(given: Given, x: HostArray) -> HostArray:
    index = [slice(None)] * x.ndim
    for axis, start, end in zip(*(np.ravel(given[name]) for name in ("axes", "starts", "ends")), strict=True):
        index[axis] = slice(start, end)
    return x[tuple(index)]


_MOVES: dict[str, tuple[str, Move]] = {
    "Tensor.__getitem__": ("x index", lambda given, x: x[_index(given)]),
    "_C_ops.split _C_ops.split_with_num": ("x sections axis", _split),
    "_C_ops.unbind _C_ops.unstack": ("x axis", lambda given, x: list(np.moveaxis(x, given["axis"], 0))),
    "_C_ops.squeeze": ("x axis", _squeeze),
    "_C_ops.unsqueeze": ("x axis", _unsqueeze),
    "_C_ops.expand": ("x shape", _expand),
    "_C_ops.slice": ("x axes starts ends", _slice),
    "_C_ops.flip": ("x axis", lambda given, x: np.flip(x, given["axis"])),
    "_C_ops.tile": ("x times", lambda given, x: np.tile(x, given["times"])),
    "_C_ops.gather _C_ops.index_select": (
        "x index axis",
        lambda given, x: x.take(given.arguments["index"], given["axis"]),
    ),
    "_C_ops.gather_nd": ("x index", lambda given, x: x[tuple(np.moveaxis(given.arguments["index"], -1, 0))]),
    "_C_ops.repeat_interleave": ("x repeats axis", lambda given, x: x.repeat(given["repeats"], given["axis"])),
}


def _gather(given: Given) -> Expression:
    x, index = given.take("x"), given.take("index")
    return apply("gather", x, np.where(index < 0, index + x.shape[given["axis"]], index), dim=given["axis"])


def _set_item(given: Given) -> Expression:
    shape, value = given.arguments["x"].shape, given.arguments["value"]
    x, positions = given.take("x", flat), np.arange(np.prod(shape, dtype=int)).reshape(shape)
    if isinstance(value, np.ndarray) and value.dtype != x.dtype:
        raise UnsupportedError("a value of another dtype")
    source = given.take("value", flat) if isinstance(value, np.ndarray) else np.ravel(value).astype(x.dtype)
    try:
        targets = positions[_index(given)].copy()
        positions[_index(given)] = x.size + np.arange(source.size).reshape(np.shape(value))
    except (IndexError, ValueError) as error:
        raise UnsupportedError(f"these arguments ({error})") from None
    if np.unique(targets).size < targets.size:
        raise UnsupportedError("an index that names an element twice")
    return apply("index", apply("cat", x, source), positions)


def _reshape(given: Given) -> Expression:
    """A size of 0 is that of the input's axis."""
    x = given.take("x")
    shape = [size or x.shape[at] for at, size in enumerate(np.ravel(given["shape"]).astype(int).tolist())]
    return apply("reshape", x, shape=shape)


def _flatten(given: Given) -> Expression:
    return apply("flatten", given.take("x"), start_dim=given["start"], end_dim=given["stop"])


def _transpose(given: Given) -> Expression:
    return apply("permute", given.take("x"), dims=given["perm"])


def _joined(given: Given) -> Expression:
    parts = [given.take("x", at=at) for at in range(len(given.arguments["x"]))]
    return apply("cat" if given.name == "concat" else "stack", *parts, dim=given["axis"])


def _one_hot(given: Given) -> Output:
    x = given.take("x")
    return Output(apply("cast", apply("one_hot", x, num_classes=given["classes"]), dtype="float32"))


KERNELS = {
    **{
        name: each
        for names, (given, move) in _MOVES.items()
        for name, each in reads(names, _moving(move), given).items()
    },
    **{name: each for op in ("roll", "tril", "triu") for name, each in reads(op, by_row(op)).items()},
    **reads("Tensor.__setitem__", _set_item, "x index value", is_partial=True),
    **reads("_C_ops.take_along_axis", _gather, "x index axis"),
    **reads("_C_ops.reshape _C_ops.view_shape", _reshape, "x shape"),
    **reads("_C_ops.flatten", _flatten, "x start stop"),
    **reads("_C_ops.transpose", _transpose, "x perm"),
    **reads("_C_ops.concat _C_ops.stack", _joined, "x axis"),
    **reads("_C_ops.one_hot", _one_hot, "x classes"),
}

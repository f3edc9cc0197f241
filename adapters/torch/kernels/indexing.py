"""Kernels that read or write some of a tensor's elements."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from harness.adapter import UnsupportedError
from harness.adapter.calls import Claim, KernelCall, apply, is_float, kernels

from .operands import LARGE, filled, gradient, leading, same, stand_in


def _positions(shape: Sequence[int]) -> Any:
    """Each element's place in the flattened tensor. NumPy picks from these, and the catalogue does the rest."""
    return np.arange(math.prod(shape)).reshape(shape)


def _along(dim: int, shape: Sequence[int], index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * (dim % len(shape)), index) if shape else (...,)


def _place(indices: Sequence[Any]) -> tuple[Any, ...]:
    """PyTorch takes bytes for a mask."""
    return tuple(slice(None) if each is None else each != 0 if each.dtype == np.uint8 else each for each in indices)


def _read(x: Any, positions: Any, got: Any) -> Claim:
    return Claim(apply("index", x.reshape(-1), np.asarray(positions).reshape(got.shape)), got)


def _written(x: Any, positions: Any, values: Any, got: Any, accumulates: bool = False) -> Claim:
    if not np.size(positions):
        return same(x, got)
    values = np.broadcast_to(np.asarray(values).astype(x.dtype, copy=False), np.shape(positions))
    flat = (np.reshape(each, -1) for each in (x, positions, values))
    return Claim(apply("scatter_add" if accumulates else "scatter", *flat, dim=0), got.reshape(-1))


def _index(call: KernelCall) -> Iterator[Claim]:
    x, place = call["self"], _place(call["indices"])
    given = [position for position, each in enumerate(place) if isinstance(each, np.ndarray)]
    indices = place[given[0] : given[-1] + 1]
    if len(indices) == len(given) <= 4 and all(each.dtype != bool for each in indices):
        yield Claim(apply("index", x, *indices, dim=given[0]), call.result)
    else:
        yield _read(x, _positions(x.shape)[place], call.result)


def _index_put(call: KernelCall) -> Iterator[Claim]:
    x, values = call["self"], call["values"]
    positions = _positions(x.shape)[_place(call["indices"])]
    values = values.reshape(values.shape[max(values.ndim - np.ndim(positions), 0) :])
    if call["accumulate"] and is_float(x) and np.size(positions) and not x.any():
        # This is how autograd computes the gradient of `index`.
        flat, terms = x.reshape(-1), np.broadcast_to(values, np.shape(positions))
        yield gradient(apply("index", flat, positions), terms, flat, call.result.reshape(-1))
    else:
        yield _written(x, positions, values, call.result, call["accumulate"])


def _put(call: KernelCall) -> Iterator[Claim]:
    x, index = call["self"], call["index"]
    yield _written(x, index % x.size, call["source"].reshape(index.shape), call.result, call["accumulate"])


def _gather(call: KernelCall) -> Iterator[Claim]:
    x, index, got = np.atleast_1d(call["self"], call["index"], call.result)
    yield Claim(apply(call.name, x, index, dim=call["dim"]), got)


def _take(call: KernelCall) -> Iterator[Claim]:
    x, index = np.broadcast_arrays(*leading(call, 2)) if call.name == "masked_select" else leading(call, 2)
    yield _read(x, np.flatnonzero(index) if call.name == "masked_select" else index, call.result)


def _scatter(call: KernelCall) -> Iterator[Claim]:
    x, index, got = np.atleast_1d(call["self"], call["index"], call.result)
    if call.get("reduce") not in (None, "add", "sum") or not call.get("include_self", True):
        raise UnsupportedError(f"reduce={call['reduce']}")
    if not index.size:
        yield same(x, got)
        return
    if (src := call.get("src")) is None:
        src = np.broadcast_to(np.asarray(call["value"]).astype(x.dtype), index.shape)
    src = np.atleast_1d(src)[tuple(map(slice, index.shape))]
    op = "scatter_add" if call.get("reduce") else call.name
    yield Claim(apply(op, x, index, src, dim=call["dim"]), got)


def _index_add(call: KernelCall) -> Iterator[Claim]:
    x, index, source, got = np.atleast_1d(call["self"], call["index"], call["source"], call.result)
    if not index.size:
        yield same(x, got)
    elif call["alpha"] == 1 and is_float(x) and not x.any():
        # This is how autograd computes the gradient of `index_select`.
        yield gradient(apply("index_select", x, index, dim=call["dim"]), source, x, got)
    else:
        yield Claim(apply("index_add", x, index, source, dim=call["dim"], alpha=call["alpha"]), got)


def _overwriting(call: KernelCall) -> Iterator[Claim]:
    """`index_copy`, `index_fill`, and the out-of-place forms of writing to a view."""
    x, values = call["self"], call.get("src", call.get("source", call.get("value")))
    index = slice(call["start"], call["end"], call["step"]) if call.name == "slice_scatter" else call["index"]
    index = index.reshape(-1) if isinstance(index, np.ndarray) else index
    yield _written(x, _positions(x.shape)[_along(call["dim"], x.shape, index)], values, call.result)


def _masked_scatter(call: KernelCall) -> Iterator[Claim]:
    x, mask = (np.broadcast_to(each, call.result.shape) for each in leading(call, 2))
    positions = np.flatnonzero(mask)
    yield _written(x, positions, call["source"].reshape(-1)[: len(positions)], call.result)


def _view_backward(call: KernelCall) -> Iterator[Claim]:
    """The gradient of a view, set into zeros."""
    grad, got, dim = call["grad_output"], call.result, call["dim"]
    x = stand_in(got.shape, got)
    if not grad.size:
        yield filled(0, got)
    elif call.name == "select_backward":
        yield gradient(apply("select", x, dim=dim, index=call["index"]), grad, x, got)
    elif got.size <= LARGE:
        index = np.arange(got.shape[dim])[call["start"] : call["end"] : call["step"]]
        yield gradient(apply("index_select", x, index, dim=dim), grad, x, got)
    else:
        part = slice(call["start"], call["end"], call["step"])
        yield same(grad, got[_along(dim, got.shape, part)])
        if (rest := np.delete(got, part, dim)).size:
            yield filled(0, rest, "the rest of its result")


def _strided_backward(call: KernelCall) -> Iterator[Claim]:
    (grad,), got = leading(call, 1), call.result
    positions = _positions(got.shape)
    if call.name == "diagonal_backward":
        positions = np.diagonal(positions, call["offset"], call["dim1"], call["dim2"])
    else:
        windows = np.lib.stride_tricks.sliding_window_view(positions, call["size"], call["dim"])
        positions = windows[_along(call["dim"], got.shape, slice(None, None, call["step"]))]
    x = stand_in([got.size], got)
    yield gradient(apply("index", x, positions), grad, x, got.reshape(-1)) if grad.size else filled(0, got)


def _masked_scatter_backward(call: KernelCall) -> Iterator[Claim]:
    grad, got = call["grad_output"], call.result
    picked = grad[np.broadcast_to(call["mask"], grad.shape)]
    yield _written(stand_in(got.shape, got), np.arange(len(picked)), picked, got)


def _embedding(call: KernelCall) -> Iterator[Claim]:
    weight, ids = call["weight"], call["indices"]
    if weight.size > LARGE:
        used, places = np.unique(ids, return_inverse=True)
        weight, ids = weight[used], places.reshape(ids.shape)
    sizes = {"num_embeddings": len(weight), "embedding_dim": weight.shape[1]}
    yield Claim(apply("embedding", ids, weights={"weight": weight}, **sizes), call.result)


def _embedding_backward(call: KernelCall) -> Iterator[Claim]:
    got, ids, padding = call.result, call["indices"], call["padding_idx"]
    if call["scale_grad_by_freq"]:
        raise UnsupportedError("scale_grad_by_freq")
    if not ids.size:
        yield filled(0, got)
        return
    if got.size > LARGE:
        # The rows that were not read and got no gradient are rightly zero.
        rows = np.union1d(ids, np.flatnonzero((got != 0).any(axis=1)))
        got, ids = got[rows], np.asarray(np.searchsorted(rows, ids))
        padding = int(np.searchsorted(rows, padding)) if padding in rows else -1
    weight = stand_in(got.shape, got)
    sizes = {"num_embeddings": len(got), "embedding_dim": got.shape[1], "padding_idx": None if padding < 0 else padding}
    yield gradient(apply("embedding", ids, weights={"weight": weight}, **sizes), call["grad_output"], weight, got)


KERNELS = {
    **kernels("_unsafe_index index", _index),
    **kernels("_index_put_impl _unsafe_index_put index_put", _index_put),
    **kernels("put", _put),
    **kernels("gather index_select", _gather),
    **kernels("masked_select take", _take),
    **kernels("scatter scatter_add", _scatter),
    **kernels("scatter_reduce", _scatter, is_partial=True),
    **kernels("index_add", _index_add),
    **kernels("index_copy index_fill select_scatter slice_scatter", _overwriting),
    **kernels("masked_scatter", _masked_scatter),
    **kernels("masked_scatter_backward", _masked_scatter_backward),
    **kernels("select_backward slice_backward", _view_backward),
    **kernels("diagonal_backward unfold_backward", _strided_backward),
    **kernels("embedding", _embedding),
    **kernels("embedding_dense_backward", _embedding_backward),
}

"""Cuts a large claim into pieces, and sets aside the elements that plain arithmetic shows to be right."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from harness.adapter.calls import Claim, Expression, UpdateClaim, expressions
from harness.ops import Call
from harness.ops.arrays import HostArray
from harness.ops.broadcasting import Binary
from harness.ops.dtypes import float_dtype, widened
from harness.ops.unary import Pointwise

_PIECE = 1 << 17
"""Elements. The referee's temporaries for so many stay in the cache."""
_WITH_WHOLE_OPERANDS = 1 << 20
"""An operand that is not cut is converted again for each piece."""
_SIMPLE = frozenset("add cast div identity mul neg sqrt sub".split())
"""Each is one correctly rounded operation, so a float32 result is no further from the truth than its bound."""
_ELEMENTWISE = _SIMPLE | {"masked_fill", "where"}
_MOST_PICKED_OUT = 0.01


class Piece(NamedTuple):
    claim: Claim | UpdateClaim | None
    """None if nothing of it is left to judge."""
    locate: Callable[[list[int]], list[int]] = list
    """From an index in the piece to the same element's in the call."""
    settled: int = 0
    """How many values beside it are right."""


def arrays_of(claim: Claim) -> list[HostArray]:
    """Each of them once."""
    nodes = expressions(claim.expression)
    arrays = [
        *(each for node in nodes for each in (*node.inputs, *node.weights.values())),
        *(claim.result, claim.upstream, *claim.buffers.values(), *(claim.saved or {}).values()),
        *(gradient for _, gradient in claim.gradients),
    ]
    return list({id(each): each for each in arrays if isinstance(each, np.ndarray)}.values())


def changed(claim: Claim, change: Callable[[HostArray], HostArray]) -> Claim:
    """The same claim about other arrays."""
    new: dict[int, object] = {id(each): change(each) for each in arrays_of(claim)}

    def get(old: object) -> object:
        return new.get(id(old))

    for node in expressions(claim.expression):
        weights = {name: get(each) for name, each in node.weights.items()}
        new[id(node)] = Expression(node.op, tuple(map(get, node.inputs)), weights)  # type: ignore[arg-type]
    fields = {name: get(getattr(claim, name)) for name in ("expression", "result", "upstream")}
    fields["buffers"] = {name: get(each) for name, each in claim.buffers.items()}
    fields["saved"] = claim.saved and {name: get(each) for name, each in claim.saved.items()}
    fields["gradients"] = [(get(operand), get(gradient)) for operand, gradient in claim.gradients]
    fields["missing"] = list(map(get, claim.missing))
    return dataclasses.replace(claim, **fields, cut=())  # type: ignore[arg-type]


def pieces(claim: Claim | UpdateClaim) -> Iterator[Piece]:
    if isinstance(claim, UpdateClaim):
        yield from _of_update(claim)
        return
    ops = [node.op for node in expressions(claim.expression)]
    got = claim.upstream if claim.result is None else claim.result
    is_elementwise = all(isinstance(op, Pointwise | Binary) or op.name in _ELEMENTWISE for op in ops)
    if got is None or not is_elementwise or any(each.shape != got.shape for each, _ in claim.gradients):
        yield from _cut(claim, claim.cut, _WITH_WHOLE_OPERANDS)
    elif claim.result is not None and float_dtype(got) and all(op.name in _SIMPLE for op in ops):
        yield from _screened(claim)
    else:
        yield from _elementwise(claim, got)


def _elementwise(claim: Claim, got: HostArray) -> Iterator[Piece]:
    if got.size <= _PIECE:
        yield Piece(claim)
        return
    claim = changed(claim, lambda each: np.broadcast_to(each, got.shape) if each.ndim else each)
    long_enough = [axis for axis, size in enumerate(got.shape) if size * _PIECE >= got.size]
    axis = max(long_enough, key=got.strides.__getitem__) if long_enough else int(np.argmax(got.shape))
    yield from _cut(claim, [(each, axis) for each in arrays_of(claim) if each.ndim], _PIECE)


def _cut(claim: Claim, cut: Sequence[tuple[HostArray, int]], most: int) -> Iterator[Piece]:
    if not cut or (size := max(each.size for each, _ in cut)) <= most:
        yield Piece(claim)
        return
    axes, length = {id(each): axis for each, axis in cut}, cut[0][0].shape[cut[0][1]]
    got = claim.gradients[0][1] if claim.result is None else claim.result
    stride = math.ceil(length / math.ceil(size / most))
    for start in range(0, length, stride):

        def part(array: HostArray, start: int = start) -> HostArray:
            return (
                array[(*[slice(None)] * axes[id(array)], slice(start, start + stride))] if id(array) in axes else array
            )

        def locate(index: list[int], start: int = start) -> list[int]:
            return [at + start * (axis == axes.get(id(got))) for axis, at in enumerate(index)]

        yield Piece(changed(claim, part), locate)


def _screened(claim: Claim) -> Iterator[Piece]:
    """Most of an optimizer's work is such arithmetic, and the referee's bounds would take ten times as long.

    A result that is within two roundings of our own float32 one is within three bounds of the truth, and so passes.
    """
    assert claim.result is not None
    for piece in _elementwise(claim, claim.result):
        part = piece.claim
        assert isinstance(part, Claim) and part.result is not None
        is_left = _is_unlike_ours(part, part.result)
        if not (left := int(np.count_nonzero(is_left))):
            yield Piece(None, settled=is_left.size)
        # In half precision, the elements that a small fault leaves alone help to name it.
        elif (
            not is_left.ndim
            or left == is_left.size
            or (part.result.itemsize < 4 and left > _MOST_PICKED_OUT * is_left.size)
        ):
            yield piece
        else:
            yield _picked_out(piece, part, is_left)


def _picked_out(piece: Piece, part: Claim, is_left: HostArray) -> Piece:
    places = np.unravel_index(np.flatnonzero(is_left), is_left.shape)
    picked = changed(part, lambda each: np.broadcast_to(each, is_left.shape)[places])
    return Piece(picked, lambda at: piece.locate([int(axis[at[0]]) for axis in places]), is_left.size - len(places[0]))


def _is_unlike_ours(claim: Claim, got: HostArray) -> HostArray:
    dtype = float_dtype(got)
    assert dtype
    values: dict[Expression, HostArray] = {}
    for node in expressions(claim.expression):
        inputs = [values[each] if isinstance(each, Expression) else widened(each) for each in node.inputs]
        inputs = [each.astype(np.result_type(each, dtype.compute.name), copy=False) for each in inputs]
        values[node] = np.asarray(inputs[0] if node.op.name == "cast" else node.op.forward(Call(), *inputs))
    ours = values[claim.expression].astype(got.dtype, copy=False)
    if ours.shape != got.shape:
        return np.ones(got.shape, bool)
    is_unlike = np.asarray(ours != got)
    if dtype.is_half or not is_unlike.any():
        return is_unlike
    return np.asarray(is_unlike & ~(np.abs(got - ours) < 2 * dtype.unit * np.abs(ours)))


def _of_update(claim: UpdateClaim) -> Iterator[Piece]:
    shape = claim.gradient.shape
    gradient = claim.gradient.reshape(-1)
    before, after = ({name: array.reshape(-1) for name, array in each.items()} for each in (claim.before, claim.after))
    for start in range(0, gradient.size, _PIECE):
        part = slice(start, start + _PIECE)
        first, second = ({name: array[part] for name, array in each.items()} for each in (before, after))

        def locate(index: list[int], start: int = start) -> list[int]:
            return list(map(int, np.unravel_index(start + index[0], shape)))

        yield Piece(UpdateClaim(claim.rule, claim.count, gradient[part], first, second), locate)

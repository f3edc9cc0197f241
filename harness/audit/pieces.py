"""Cuts a large claim into pieces that are judged in little memory, and a failing piece down to a sample."""

import dataclasses
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from harness.adapter.calls import Claim, Expression, UpdateClaim, expressions
from harness.ops.arrays import HostArray
from harness.ops.broadcasting import Binary
from harness.ops.dtypes import float_dtype
from harness.ops.unary import Pointwise

from .screens import SIMPLE, is_right_product, unlike_ours, unsettled

_PIECE = 1 << 17
"""Elements. The referee's temporaries for so many stay in the cache."""
_ROWS = 1 << 20
"""Of a product, which is slow in thin slices."""
_UPDATE_BLOCK = 1 << 15
_MOST_KEPT = 1 << 23
_FEW = 1 << 10
_SAMPLE = 1 << 12
_ELEMENTWISE = SIMPLE | {"masked_fill", "where"}
_MOST_PICKED_OUT = 0.01

Cut: TypeAlias = Sequence[tuple[HostArray, int]]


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
    fields["unbiased"] = list(map(get, claim.unbiased))
    fields["cut"] = [(get(each), axis) for each, axis in claim.cut]
    return dataclasses.replace(claim, **fields)  # type: ignore[arg-type]


def kept(claim: Claim | UpdateClaim, piece: Claim | UpdateClaim) -> Claim | UpdateClaim:
    """A copy of a claim that failed, whose arrays may be the program's own. Of a very large one, only of that piece."""
    if isinstance(claim, UpdateClaim):
        assert isinstance(piece, UpdateClaim)
        return _update_with(claim if claim.gradient.size <= _MOST_KEPT // 8 else piece, np.array)
    assert isinstance(piece, Claim)
    return changed(claim if sum(each.size for each in arrays_of(claim)) <= _MOST_KEPT else piece, np.array)


def pieces(claim: Claim | UpdateClaim) -> Iterator[Piece]:
    if isinstance(claim, UpdateClaim):
        yield from _of_update(claim)
        return
    ops = [node.op for node in expressions(claim.expression)]
    got = claim.upstream if claim.result is None else claim.result
    is_elementwise = all(isinstance(op, Pointwise | Binary) or op.name in _ELEMENTWISE for op in ops)
    if got is None or not is_elementwise or any(each.shape != got.shape for each, _ in claim.gradients):
        cut = {id(each) for each, _ in claim.cut}
        whole = sum(each.size for each in arrays_of(claim) if id(each) not in cut)
        # An operand that is not cut is converted again for each piece, which must outweigh it.
        for part in _slices(claim.cut, max(_ROWS, whole) if whole > _PIECE else _PIECE):
            piece = _part(claim, part)
            assert isinstance(piece.claim, Claim)
            got = piece.claim.result
            yield Piece(None, settled=got.size) if got is not None and is_right_product(piece.claim) else piece
        return
    if got.size > _PIECE:
        claim = _along_an_axis(claim, got)
    if claim.result is not None and float_dtype(got) and all(op.name in SIMPLE for op in ops):
        yield from _screened(claim)
    else:
        yield from (_part(claim, part) for part in _slices(claim.cut, _PIECE))


def _along_an_axis(claim: Claim, got: HostArray) -> Claim:
    claim = changed(claim, lambda each: np.broadcast_to(each, got.shape) if each.ndim else each)
    long_enough = [axis for axis, size in enumerate(got.shape) if size * _PIECE >= got.size]
    axis = max(long_enough, key=got.strides.__getitem__) if long_enough else int(np.argmax(got.shape))
    return dataclasses.replace(claim, cut=[(each, axis) for each in arrays_of(claim) if each.ndim])


def _slices(cut: Cut, most: int) -> Sequence[slice | None]:
    if not cut or (size := max(each.size for each, _ in cut)) <= most:
        return [None]
    length = cut[0][0].shape[cut[0][1]]
    stride = math.ceil(length / math.ceil(size / most))
    return [slice(start, start + stride) for start in range(0, length, stride)]


def _taking(cut: Cut, part: slice | HostArray | None) -> Callable[[HostArray], HostArray]:
    indices = {} if part is None else {id(each): (*[slice(None)] * axis, part) for each, axis in cut}
    return lambda array: array[indices[id(array)]] if id(array) in indices else array


def _axis_of_result(claim: Claim, cut: Cut) -> int | None:
    got = claim.gradients[0][1] if claim.result is None else claim.result
    return next((axis for each, axis in cut if each is got), None)


def _part(claim: Claim, part: slice | None) -> Piece:
    if part is None:
        return Piece(claim)
    along, start = _axis_of_result(claim, claim.cut), part.start
    return Piece(
        changed(claim, _taking(claim.cut, part)),
        lambda index: [at + start * (axis == along) for axis, at in enumerate(index)],
    )


def sample(piece: Piece, ratios: HostArray) -> tuple[Piece, HostArray] | None:
    """A small part of a piece that fails, with its worst element. Also gives which elements those are."""
    claim = piece.claim
    assert isinstance(claim, Claim)
    is_product = claim.expression.op.name == "matmul" and ratios.ndim == 2
    along = _axis_of_result(claim, claim.cut)
    if along is None:
        return None
    chosen = [np.arange(size) for size in ratios.shape]
    for axis in (0, 1) if is_product else (along,):
        count = math.isqrt(_SAMPLE) if is_product else math.ceil(_SAMPLE * len(chosen[axis]) / ratios.size)
        worst = ratios.max(tuple(other for other in range(ratios.ndim) if other != axis))
        failing = np.flatnonzero(worst > 1)
        usual = np.linspace(0, len(worst) - 1, count - 1).astype(int)
        chosen[axis] = np.union1d(failing if 0 < len(failing) <= count else [worst.argmax()], usual)
        cut: Any = [(claim.result, axis), (claim.expression.inputs[axis], axis)] if is_product else claim.cut
        claim = changed(claim, _taking(cut, chosen[axis]))
    is_taken = np.zeros(ratios.shape, bool)
    is_taken[np.ix_(*chosen)] = True

    def locate(index: list[int]) -> list[int]:
        return piece.locate([int(each[at]) for each, at in zip(chosen, index, strict=True)])

    return Piece(claim, locate), is_taken


def _screened(claim: Claim) -> Iterator[Piece]:
    assert claim.result is not None
    nodes, dtype, settled = list(expressions(claim.expression)), float_dtype(claim.result), 0
    assert dtype
    for part in _slices(claim.cut, _PIECE):
        take = _taking(claim.cut, part)
        is_left = unlike_ours(nodes, take, take(claim.result), dtype)
        if not (left := int(np.count_nonzero(is_left))):
            settled += is_left.size
        # In half precision, the elements that a small fault leaves alone help to name it.
        elif left == is_left.size or (dtype.is_half and left > _MOST_PICKED_OUT * is_left.size):
            yield _part(claim, part)
        else:
            yield _picked_out(_part(claim, part), is_left)
    yield Piece(None, settled=settled)


def _picked_out(piece: Piece, is_left: HostArray) -> Piece:
    assert isinstance(piece.claim, Claim)
    places = np.unravel_index(np.flatnonzero(is_left), is_left.shape)
    picked = changed(piece.claim, lambda each: np.broadcast_to(each, is_left.shape)[places])
    picked = dataclasses.replace(picked, cut=())
    return Piece(picked, lambda at: piece.locate([int(axis[at[0]]) for axis in places]), is_left.size - len(places[0]))


def _of_update(claim: UpdateClaim) -> Iterator[Piece]:
    """What the screen leaves of its small blocks is gathered, since the referee takes long to start."""
    shape, flat = claim.gradient.shape, _update_with(claim, lambda each: each.reshape(-1))
    size, left = flat.gradient.size, list[HostArray]()
    for start in range(0, size, _UPDATE_BLOCK):
        stop = min(start + _UPDATE_BLOCK, size)
        is_left = unsettled(_update_with(flat, operator.itemgetter(slice(start, stop)))) if size > _FEW else None
        left.append(np.arange(start, stop) if is_left is None else start + np.flatnonzero(is_left))
        yield Piece(None, settled=(stop - start - len(left[-1])) * len(claim.after))
        if (count := sum(map(len, left))) >= _UPDATE_BLOCK or (count and stop == size):
            places, left = np.concatenate(left), []

            def locate(index: list[int], places: HostArray = places) -> list[int]:
                return list(map(int, np.unravel_index(places[index[0]], shape)))

            yield Piece(_update_with(flat, operator.itemgetter(places)), locate)


def _update_with(claim: UpdateClaim, change: Callable[[HostArray], HostArray]) -> UpdateClaim:
    before, after = ({name: change(array) for name, array in each.items()} for each in (claim.before, claim.after))
    return UpdateClaim(claim.rule, claim.count, change(claim.gradient), before, after)

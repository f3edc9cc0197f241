"""Things that can happen to any op's result."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from harness.ops.arrays import Array
from harness.ops.dtypes import FLOAT16, FLOATS, Dtype

from .bounded import Bounded
from .bounded.array import value_of
from .checks import Check
from .fitting import number_text
from .hypotheses import Cause, Distortion, narrowed

MISSING_GRADIENT = Cause("missing_gradient", "the gradient is missing")
ROWS_LOST = Cause("rows_lost", "some rows of the sparse gradient are lost")
NO_UPDATE = Cause("no_update", "the parameter is not updated")
_SCATTERED = 0.1
_MOST_AXES_PERMUTED = 5
_FEWEST_TO_TELL = 3


def _moved(expected: Array, move: Callable[[Array], Array]) -> Array:
    return expected.moved(move) if isinstance(expected, Bounded) else move(expected)


def _transposed(axes: tuple[int, ...], shape: tuple[int, ...], x: Array) -> Array:
    return x.transpose(axes).reshape(shape)


def absent(check: Check) -> Iterator[Distortion]:
    """A result that is missing or all zero, or a zero gradient where there should be none."""
    if check.got is None:
        yield Distortion(MISSING_GRADIENT, check.op, lambda _: None)
    elif not np.any(check.got):
        cause = Cause("zero", "the gradient is zero" if check.phase == "backward" else "the result is zero")
        if check.slack is not None:
            cause = NO_UPDATE
        yield Distortion(cause, check.op, lambda expected: np.zeros(expected.shape))


def misplaced_nans(check: Check, expected: Array) -> Iterator[Distortion]:
    """A number where a NaN is due hides that a training has gone wrong. A NaN made of a mask's -inf spoils it."""
    got = check.got
    if got is None or not isinstance(expected, Bounded) or got.shape != expected.shape:
        return
    operands = [each for each in check.operands() if not np.isfinite(each).all()]

    def drop(due: Array) -> Array:
        return due.xp.where(np.isnan(due.value), due.xp.exact(got), due)

    def make(due: Array) -> Array:
        return due.xp.where(np.isnan(got) | (np.isinf(got) & np.isnan(due.value)), due.xp.exact(got), due)

    if any(np.isinf(each).any() for each in operands) and np.any(np.isnan(got) & ~np.isnan(expected.value)):
        yield Distortion(Cause("nan_at_infinity", "an infinite operand gives NaN"), check.op, make)
    if check.phase == "forward" and operands and np.any(np.isnan(expected.value) & ~np.isnan(got)):
        yield Distortion(Cause("nan_dropped", "a NaN is not passed on"), check.op, drop)


def lost_rows(check: Check, without: Bounded) -> Distortion:
    """Some rows of a table are updated as they would be `without` a gradient."""

    def lose(due: Bounded) -> Array:
        return due.xp.where(is_row_lost(check.got, without, due), without, due)

    return Distortion(ROWS_LOST, check.op, lose)


def is_row_lost(got: Array, without: Bounded, due: Bounded) -> Array:
    lost, kept = (np.abs(got - each.value).max(axis=-1, keepdims=True) for each in (without, due))
    return lost < kept


def factor(check: Check, number: float) -> Distortion:
    text = "the sign is flipped" if number == -1 else f"the result is scaled by {number_text(number)}"
    return Distortion(Cause("factor", text, True), check.op, lambda expected: _scaled(check, expected, number))


def _scaled(check: Check, expected: Array, number: float) -> Array:
    if isinstance(expected, Bounded):
        # The rounding of a stored parameter does not shrink with its change.
        return expected.xp.rounded(expected.value * number, expected.bound() * max(abs(number), 1))
    return (expected * number).astype(check.got.dtype)


def offset(check: Check, number: float) -> Distortion:
    cause = Cause("offset", f"{number_text(number)} is added to the result", True)
    return Distortion(cause, check.op, lambda expected: expected + number)


def rearrangements(check: Check, expected: Array) -> Iterator[Distortion]:
    got, shape = check.got, expected.shape
    if got is None or got.size != math.prod(shape):
        return

    def rearranged(key: str, text: str, move: Callable[[Array], Array]) -> Distortion:
        return Distortion(Cause(key, text), check.op, lambda expected: _moved(expected, move))

    if got.shape != shape:
        yield rearranged("reshaped", "the result has the right values in another shape", lambda x: x.reshape(got.shape))
    for axes in itertools.permutations(range(len(shape))) if len(shape) <= _MOST_AXES_PERMUTED else ():
        text = "the result is transposed" + (f" to the axes {list(axes)}" if len(shape) > 2 else "")
        yield rearranged("transposed", text, functools.partial(_transposed, axes, got.shape))
    for axis in range(len(shape)):
        yield rearranged("reversed", f"the result is reversed along axis {axis}", functools.partial(np.flip, axis=axis))
    # Sorted, many values that half precision has scattered a little agree too.
    if got.size > _FEWEST_TO_TELL and not (check.is_half and check.against(expected).relative()[1] < _SCATTERED):
        order = np.argsort(np.argsort(got, axis=None))

        def permute(expected: Array) -> Array:
            by_size = np.argsort(value_of(expected), axis=None)
            return _moved(expected, lambda x: x.ravel()[by_size][order].reshape(got.shape))

        yield Distortion(Cause("permuted", "the result has the right values in another order"), check.op, permute)


def narrow_results(check: Check) -> Iterator[Distortion]:
    """A result that a narrower type holds exactly, and that is right to that type's precision."""
    got = check.got
    if got is None or got.dtype.kind != "f":
        return
    for dtype in narrower_types(check):
        # A small change of a parameter has few bits anyway.
        telling = got if check.slack is None else got[np.abs(got) * dtype.unit > 4 * check.slack]
        if np.count_nonzero(np.unique(telling)) < _FEWEST_TO_TELL:
            return
        if dtype.bits < np.finfo(got.dtype).nmant and np.array_equal(narrowed(got, dtype.bits), got):
            yield Distortion(precision_cause(dtype), check.op, functools.partial(_coarse, dtype=dtype, got=got))
            return


def narrower_types(check: Check) -> list[Dtype]:
    return [
        dtype for dtype in FLOATS.values() if dtype.wider and not (check.storage and dtype.bits >= check.storage.bits)
    ]


def precision_cause(dtype: Dtype) -> Cause:
    name = "float16 or TF32" if dtype == FLOAT16 else dtype.name
    return Cause("lower_precision", f"it is computed in lower precision ({name})")


def _coarse(expected: Array, dtype: Dtype, got: Array) -> Array:
    if not isinstance(expected, Bounded):
        return narrowed(expected, dtype.bits)
    if not np.array_equal(narrowed(got, dtype.bits), got):
        return expected
    own = np.maximum(expected.bound(), np.abs(expected.value) * expected.xp.unit)
    # Below the smallest normal number, fewer bits are kept.
    spacing = 2 * dtype.unit * dtype.smallest
    return expected.xp.make(expected.value, own * (dtype.unit / expected.xp.unit) + spacing)

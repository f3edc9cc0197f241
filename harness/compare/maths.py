"""Do two programs compute the same maths? Their shadows say."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from harness.ops.arrays import HostArray
from harness.ops.dtypes import FLOAT32, FLOATS
from parity_recorder.tracing import is_masked

from .trace import Kind, Quantity, Trace

_FLOAT64 = 1e-11
"""Shadows of the same maths are 1e-15 to 1e-13 apart, relative to the size of the terms that they are sums of."""
_ROUNDINGS = 8
_LARGE = 1e4
_CHUNK = 1 << 16


@dataclass(frozen=True)
class Mismatch:
    name: str
    kind: Kind
    size: float
    """The L2 distance of the shadows, over the size of the reference's."""
    ratio: float
    """That distance, over what a constant that one side stores in float32 could explain."""
    has_other_shape: bool = False

    @property
    def is_slight(self) -> bool:
        """It counts only if a cause is found, such as another epsilon."""
        return self.ratio <= 1


def norm(array: HostArray | None) -> float:
    """In L2, of the elements that are finite and no masks."""
    if array is None:
        return 0.0
    flat = array.ravel(order="K")
    flat = np.abs(flat) if flat.dtype.kind == "c" else flat.astype(np.float64, copy=False)
    if not (squares := float(flat @ flat)) < _LARGE**2:
        flat = flat[np.isfinite(flat) & ~is_masked(flat)]
        squares = float(flat @ flat)
    return math.sqrt(squares)


def distance(ours: HostArray | None, theirs: HostArray | None) -> float:
    """In L2. A missing gradient counts as zeros. NaN is equal to NaN, and a mask to another dtype's."""
    if ours is None or theirs is None:
        present = theirs if ours is None else ours
        return 0.0 if present is None else distance(present, np.zeros_like(present))
    if ours.shape != theirs.shape:
        return math.inf
    if "c" in (ours.dtype.kind, theirs.dtype.kind):
        return math.hypot(distance(ours.real, theirs.real), distance(ours.imag, theirs.imag))
    squares, flags = 0.0, ["external_loop", "buffered", "zerosize_ok"]
    for one, other in np.nditer([ours, theirs], flags, op_dtypes=["float64"] * 2, buffersize=_CHUNK):  # type: ignore[arg-type]
        gaps = one - other
        if not (own := float(gaps @ gaps)) < _LARGE**2:
            masks = is_masked(one) & is_masked(other) & (np.abs(gaps) > _LARGE)
            gaps = np.where((one == other) | (np.isnan(one) & np.isnan(other)) | masks, 0, gaps)
            own = float(gaps @ gaps)
        squares += own
    return math.inf if math.isnan(squares) else math.sqrt(squares)


def typical_gradient(trace: Trace) -> float:
    """The root mean square of all gradients' elements. One that is zero but for rounding is measured against it."""
    arrays = [each.shadow for each in trace.quantities.values() if each.kind == "gradient" and each.shadow is not None]
    samples = [array.ravel(order="K")[:: array.size // _CHUNK | 1] for array in arrays if array.size]
    squares = sum(norm(sample) ** 2 / sample.size for sample in samples)
    return math.sqrt(squares / len(samples)) if samples else 0.0


def _groups(ours: HostArray | None, theirs: HostArray | None) -> Iterator[tuple[HostArray | None, HostArray | None]]:
    """A few huge elements, such as -1e9 for a banned token, must not set the allowance of the others."""
    if ours is None or theirs is None or ours.shape != theirs.shape or ours.dtype.kind != "f" or norm(ours) < _LARGE:
        yield ours, theirs
        return
    large = np.abs(ours) >= _LARGE
    yield from ((ours[chosen], theirs[chosen]) for chosen in (large, ~large))


def differences(reference: Trace, other: Trace, stored: str = FLOAT32.name) -> list[Mismatch]:
    """The quantities whose shadows are further apart than float64 explains.

    `stored` is the dtype of what the sides may have rounded, each in its own way, before they ran.
    """
    gaps = [FLOATS[dtype] for trace in (reference, other) for dtype in trace.gaps.values() if dtype in FLOATS]
    coarsest = max([FLOAT32, FLOATS[stored], *gaps], key=lambda dtype: dtype.unit)
    # A half-precision value is seldom near its bound, and eight of them would leave no digit.
    rounding = coarsest.unit * (_ROUNDINGS / 4 if coarsest.is_half else _ROUNDINGS)
    typical, found = typical_gradient(reference), []
    for name, ours in reference.quantities.items():
        theirs = other.quantities[name]
        if apart := _integers_apart(ours.shadow, theirs.shadow):
            found.append(Mismatch(name, ours.kind, apart / (norm(ours.shadow) or norm(theirs.shadow)), math.inf))
        elif error := distance(ours.shadow, theirs.shadow):
            terms = sorted(_terms(*side) for side in ((ours, reference), (theirs, other)))
            count = next(each.shadow.size for each in (ours, theirs) if each.shadow is not None)
            floor = typical * math.sqrt(count) * (ours.kind == "gradient")
            noise = _FLOAT64 * (terms[1] + floor / 10)
            parts = (
                [(distance(*pair), norm(pair[0])) for pair in _groups(ours.shadow, theirs.shadow)]
                if ours.kind == "output"
                else [(error, norm(ours.shadow))]
            )
            if any(apart > _FLOAT64 * size + noise for apart, size in parts):
                is_count = ours.shadow is not None and ours.shadow.dtype.kind in "biu"
                reach = terms[bool(gaps)] if len(parts) == 1 else 0.0
                ratio = max(
                    apart / (rounding * max(size, reach, floor / 1e3) + noise or 1e-300) for apart, size in parts
                )
                whole = norm(ours.shadow) or norm(theirs.shadow) or 1.0
                shapes = {each.shadow.shape for each in (ours, theirs) if each.shadow is not None}
                found.append(Mismatch(name, ours.kind, error / whole, math.inf if is_count else ratio, len(shapes) > 1))
    return found


def _integers_apart(ours: HostArray | None, theirs: HostArray | None) -> float:
    """Integers must be equal however large they are, as hashes or timestamps may be."""
    if (
        ours is None
        or theirs is None
        or ours.shape != theirs.shape
        or {ours.dtype.kind, theirs.dtype.kind} - {"i", "u"}
    ):
        return 0.0
    return float(np.linalg.norm(np.ravel(ours.astype(np.int64) - theirs.astype(np.int64))))


def _terms(quantity: Quantity, trace: Trace) -> float:
    """How large the terms must be whose rounding has left this error. Where they cancel, the result is smaller."""
    return quantity.error / trace.unit if math.isfinite(quantity.error) else 0.0


def total_size(reference: Trace, found: list[Mismatch], kind: Kind) -> float:
    """Of all quantities of a kind together."""
    sizes = {name: norm(each.shadow) for name, each in reference.quantities.items() if each.kind == kind}
    whole = math.hypot(*sizes.values())
    apart = [each.size * (sizes[each.name] or whole or 1.0) for each in found if each.kind == kind]
    return math.hypot(*apart) / (whole or 1.0)

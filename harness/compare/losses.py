"""Names a slip in a cross-entropy: which label each row of scores is held against, and what the sum is divided by."""

from typing import NamedTuple

import numpy as np
from scipy import special

from harness.ops.arrays import HostArray

from .placing import Stretch
from .relations import Cause
from .trace import op_name

_IGNORED = -100


class _Rows(NamedTuple):
    keys: HostArray
    """A number that tells one row of scores from another."""
    labels: HostArray
    """Negative for a row that is ignored."""
    total: float


def _rows_of(side: Stretch) -> _Rows | None:
    for value in side.values:
        if any(word in op_name(value) for word in ("nll_loss", "cross_entropy")) and len(value.operands) > 1:
            scores, labels, *_ = value.operands.values()
            if labels.dtype.kind in "iu" and labels.size * scores.shape[-1] == scores.size and scores.shape[-1] > 1:
                logs, labels = special.log_softmax(scores.reshape(labels.size, -1), -1), labels.ravel()
                labels = np.where(labels == value.arguments.get("ignore_index", _IGNORED), -1, labels)
                kept = np.flatnonzero(labels >= 0)
                return _Rows(logs[:, 0] + logs[:, -1] / 3, labels, float(-logs[kept, labels[kept]].sum()))
    return None


def loss_cause(reference: Stretch, other: Stretch, names: tuple[str, str]) -> Cause | None:
    ours, theirs = _rows_of(reference), _rows_of(other)
    if ours is None or theirs is None:
        return None
    gaps = np.abs(theirs.keys[:, None] - ours.keys)
    shared = np.flatnonzero(gaps.min(1) < 1e-6)
    if len(shared) < len(theirs.keys) / 2:
        return None
    # Equal rows, as of equal tokens, are taken in their order.
    rows = np.array([np.argmin((gaps[row] >= 1e-6) * 1e9 + np.abs(np.arange(gaps.shape[1]) - row)) for row in shared])
    labels = theirs.labels[shared]
    if (labels != ours.labels[rows]).any():
        return _label_cause(ours.labels, rows, labels, names)
    ends = [side.values[-1].shadow for side in (reference, other)]
    if any(end is None or end.size != 1 or not end.item() for end in ends):
        return None
    counts = [rows.total / end.item() for rows, end in zip((ours, theirs), ends, strict=True)]
    if any(abs(count - round(count)) > 1e-5 * count for count in counts) or round(counts[0]) == round(counts[1]):
        return None
    return Cause(
        "loss_denominator",
        f"the loss's denominator is {counts[0]:.0f} in the {names[0]} and {counts[1]:.0f} in the {names[1]}, so the"
        f" {names[1]}'s loss is {ends[1].item() / ends[0].item():.6g} times the {names[0]}'s",
    )


def _label_cause(ours: HostArray, rows: HostArray, theirs: HostArray, names: tuple[str, str]) -> Cause:
    def agreement(shift: int) -> float:
        moved = ours[np.clip(rows + shift, 0, len(ours) - 1)]
        both = (moved >= 0) & (theirs >= 0)
        return float((moved == theirs)[both].sum() / max(both.sum(), 1))

    shift = max((0, -1, 1, -2, 2), key=agreement)
    if shift and agreement(shift) > 0.7:
        way = "earlier" if shift < 0 else "later"
        return Cause(
            "label_shift",
            f"the label shift differs: the {names[1]} holds each position against the label that the {names[0]} uses"
            f" {abs(shift)} {way}",
        )
    if agreement(0) == 1:
        return Cause("ignored_labels", "the two ignore other positions in the loss")
    return Cause("labels", "the same scores are held against other labels")

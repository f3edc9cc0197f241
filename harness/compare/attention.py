"""Names a slip inside attention from the two sides' scores, whether a kernel computes them or the user's own code."""

import math
from collections.abc import Iterator

import numpy as np

from harness.ops.arrays import HostArray

from .placing import Stretch
from .relations import Cause, factor_between, is_close
from .trace import op_name, source_of

_HIDDEN = -5e3
"""A score below this is masked, by -1e4 or by minus infinity."""


def scores_of(side: Stretch) -> HostArray | None:
    """What enters the softmax, as [batch, heads, queries, keys]."""
    for value in side.values:
        name, operands = op_name(value), value.operands
        if "attention" in name and {"query", "key"} <= operands.keys() and operands["query"].ndim == 4:
            query, key = (operands[role] for role in ("query", "key"))
            if side.trace.framework == "paddle":
                query, key = query.swapaxes(1, 2), key.swapaxes(1, 2)
            key = np.repeat(key, query.shape[1] // key.shape[1], 1)
            scores: HostArray = query @ key.swapaxes(-1, -2) * (value.arguments.get("scale") or query.shape[-1] ** -0.5)
            if (mask := operands.get("attn_mask", operands.get("attn_bias"))) is not None:
                scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
            is_causal = value.arguments.get("is_causal")
            return np.where(np.tri(*scores.shape[-2:], dtype=np.bool_), scores, -np.inf) if is_causal else scores
        if name in ("softmax", "safe_softmax") and operands and (scores := next(iter(operands.values()))).ndim > 2:
            return scores
    return None


def attention_cause(reference: Stretch, other: Stretch, names: tuple[str, str]) -> Cause | None:
    ours, theirs = scores_of(reference), scores_of(other)
    if ours is None or theirs is None or ours.size != theirs.size or ours.shape[-2:] != theirs.shape[-2:]:
        return None
    shape = max(ours.shape, theirs.shape, key=len)
    ours, theirs = (each.reshape(-1, *shape[-3:]) for each in (ours, theirs))
    seen = ours > _HIDDEN, theirs > _HIDDEN
    if (seen[0] != seen[1]).any():
        return _mask_cause(seen, names)
    ours, theirs = (np.where(seen[0], each, 0) for each in (ours, theirs))
    if is_close(theirs, ours):
        if seen[0].any(-1).all():
            return None
        return Cause("blind_queries", "the two treat a query that sees no key otherwise, as at a padded position")
    if factor := factor_between(theirs, ours):
        return Cause("attention_scale", f"the attention scale of the {names[1]} is {factor:.6g} times the {names[0]}'s")
    if _is_head_order([is_close(theirs[:, head], ours[:, head]) for head in range(ours.shape[1])]):
        return Cause(
            "key_value_head_order",
            "the key-value heads are in another order: one side repeats each head in turn, and the other all at once",
        )
    # A rotation leaves the score of a token with itself as it is, and the first position is not rotated at all.
    if ours.shape[-1] == ours.shape[-2] and is_close(theirs[..., 0, 0], ours[..., 0, 0]) and ours[..., 0, 0].any():
        return _rotary_cause(reference, other, names)
    return None


def _mask_cause(seen: tuple[HostArray, HostArray], names: tuple[str, str]) -> Cause:
    future = ~np.tri(*seen[0].shape[-2:], dtype=np.bool_)
    is_causal = [not (each & future).any() for each in seen]
    if is_causal[0] != is_causal[1]:
        side = is_causal.index(False)
        return Cause(
            "causality", f"the {names[1 - side]}'s attention is causal, and the {names[side]}'s sees later positions"
        )
    said = [
        f"the {names[side]} attends to {share:.2%} of the pairs that the {names[1 - side]} hides"
        for side in (1, 0)
        if (share := (seen[side] & ~seen[1 - side]).sum() / max((~seen[1 - side]).sum(), 1))
    ]
    return Cause("attention_mask", f"the attention mask differs: {' and '.join(said)}")


def _is_head_order(agrees: list[bool]) -> bool:
    """Just those heads agree that get the same key under both orders."""
    count = len(agrees)
    groups = (size for size in range(2, count) if count % size == 0)
    return any(agrees == [head // size == head % (count // size) for head in range(count)] for size in groups)


def _rotary_cause(reference: Stretch, other: Stretch, names: tuple[str, str]) -> Cause | None:
    ours, theirs = (next(_bases(side), None) for side in (reference, other))
    if ours and theirs and not math.isclose(ours, theirs, rel_tol=1e-3):
        lines = [next((source_of(each) for each in side.other_tables if each.op), None) for side in (reference, other)]
        text = f"the rotary base is {ours:.4g} in the {names[0]} and {theirs:.4g} in the {names[1]}"
        return Cause("rotary_base", text, (lines[0], lines[1]))
    if ours and theirs:
        return Cause(
            "rotary_layout",
            "the rotary layout differs: at the same base, the two rotate other pairs of features, such as halves"
            " against neighbours, or turn them the other way",
        )
    if ours or theirs:
        return Cause("rotary", f"the rotary angles differ, or only the {names[bool(theirs)]} rotates")
    return None


def _bases(side: Stretch) -> Iterator[float]:
    """From a table of frequencies, or from the angles, sines or cosines of the second position."""
    tables = [np.squeeze(each.shadow) for each in side.tables if each.shadow is not None and each.shadow.size > 1]
    tables = [np.angle(table) if table.dtype.kind == "c" else table for table in tables]
    for read in (np.asarray, np.arcsin, np.arccos):
        for table in tables:
            rows = table.reshape(-1, table.shape[-1])
            row = np.sort(np.abs(read(rows[min(1, len(rows) - 1)])))[::-1]
            series = row[:: 2 if row[0] == row[1] else 1]
            ratio = series[1] / series[0] if len(series) > 1 and series[0] else math.nan
            is_geometric = 0 < ratio < 1 and (len(series) < 3 or math.isclose(series[2], ratio**2, rel_tol=2e-2))
            if is_geometric and math.isclose(series[0], 1, rel_tol=1e-2):
                yield float(f"{ratio ** -len(series):.3g}")

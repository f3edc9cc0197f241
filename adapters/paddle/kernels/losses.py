"""Losses and distances."""

from typing import Any

import numpy as np

from harness.adapter import HostArray, UnsupportedError
from harness.adapter.calls import Expression, apply, is_float

from .given import Given, Output, by_row, flat, reads, unchanged

_SAME_ARGUMENTS = "hinge_embedding_loss kl_div l1_loss margin_ranking_loss mse_loss soft_margin_loss pairwise_distance"


def _class_weights(given: Given, name: str) -> Any:
    if (weights := given.arguments.get(name)) is not None and weights.ndim > 1:
        raise UnsupportedError(f"a {name} for each element")
    return None if weights is None else np.ravel(weights).tolist()


def _class_loss(given: Given) -> Output:
    """Each position becomes a row."""
    axis, label = given.get("axis", 1), given.arguments["label"]

    def rows(array: HostArray) -> HostArray:
        return np.moveaxis(array, axis, -1).reshape(-1, array.shape[axis])

    x = given.take("x", rows)
    is_soft = label.size == x.size and (is_float(label) or x.shape[1] > 1)
    if is_soft and not given.get("soft_label") and not given.get("label_smoothing"):
        raise UnsupportedError("a label for each class without soft_label")
    target = given.take("label", rows if is_soft else flat)
    target = target.astype(x.dtype) if is_soft and not is_float(target) else target
    settings = {"weight": _class_weights(given, "weight"), "reduction": given["reduction"]}
    settings |= {} if is_soft else {"ignore_index": given["ignore_index"]}
    settings |= {"label_smoothing": given["label_smoothing"]} if given.get("label_smoothing") else {}
    logits = x if given.get("use_softmax", True) else apply("log", x)
    op = given.name if given.get("use_softmax", True) else "nll_loss"
    is_reduced = given["reduction"] != "none"
    return Output(apply(op, logits, target, **settings), unchanged if is_reduced else flat)


def _binary_loss(given: Given) -> Expression:
    weights = {name: _class_weights(given, name) for name in ("weight", "pos_weight") if name in given.arguments}
    return apply(given.name, given.take("x"), given.take("label"), reduction=given["reduction"], **weights)


def _smooth_l1_loss(given: Given) -> Expression:
    op, name = ("huber_loss", "delta") if given.get("is_huber", True) else ("smooth_l1_loss", "beta")
    return apply(op, given.take("x"), given.take("label"), reduction=given["reduction"], **{name: given["delta"]})


def _softmax_with_cross_entropy(given: Given) -> Output:
    given.require(return_softmax=False)
    given.arguments["reduction"], given.name = "none", "cross_entropy"
    return _class_loss(given)


KERNELS = {
    **{name: kernel for op in _SAME_ARGUMENTS.split() for name, kernel in reads(f"F.{op}", by_row(op)).items()},
    **reads("F.cosine_similarity", by_row("cosine_similarity")),
    **reads("F.cross_entropy F.nll_loss", _class_loss, "x label"),
    **reads("F.binary_cross_entropy F.binary_cross_entropy_with_logits", _binary_loss, "x label", is_partial=True),
    **reads("F.softmax_with_cross_entropy", _softmax_with_cross_entropy, "x label", is_partial=True),
    **reads("F.smooth_l1_loss", _smooth_l1_loss, "x label"),
}

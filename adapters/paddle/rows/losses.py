from dataclasses import replace
from functools import partial
from typing import Any

from harness.adapter import UnsupportedError
from harness.adapter.ops import CosineSimilarity, CrossEntropy, HuberLoss, NllLoss, Op, SmoothL1Loss, Spec
from harness.adapter.table import Arguments, Row, Spelling, layer, layer_row, loss_layer

from ..reading import Reading

_SAME_ARGUMENTS = {
    "binary_cross_entropy": "BCELoss",
    "binary_cross_entropy_with_logits": "BCEWithLogitsLoss",
    "hinge_embedding_loss": "HingeEmbeddingLoss",
    "kl_div": "KLDivLoss",
    "l1_loss": "L1Loss",
    "margin_ranking_loss": "MarginRankingLoss",
    "mse_loss": "MSELoss",
    "soft_margin_loss": "SoftMarginLoss",
}


def _loss(target: str, op: Op, x: Spec, *others: Spec, **extra: Any) -> Spelling:
    return loss_layer(f"paddle.nn.{target}", f"paddle.to_tensor({{}}, dtype={x.dtype!r})", op, op.arguments | extra)


def _cross_entropy(op: CrossEntropy, x: Spec, target: Spec) -> Spelling:
    rank = len(x.shape)
    call, axis = "{layer}({0}, {1})", 1 if rank > 2 else -1
    if rank > 2 and (op.label_smoothing or (target.is_float and op.weight)):
        # Smoothing and the weights of soft labels are defined for classes on the last axis only.
        classes_last = f".transpose({[0, *range(2, rank), 1]})"
        call, axis = f"{{layer}}({{0}}{classes_last}, {{1}}{classes_last if target.is_float else ''})", -1
    if op.reduction == "none" and (target.is_float or op.label_smoothing):
        # With soft labels, the axis of classes stays, with size 1.
        call += f".squeeze({axis})"
    return replace(_loss("CrossEntropyLoss", op, x, soft_label=target.is_float, axis=axis), call=call)


def _nll_loss(op: NllLoss, x: Spec, target: Spec) -> Spelling:
    if len(x.shape) < 2:
        raise UnsupportedError("Paddle's NLLLoss needs a batch axis")
    return _loss("NLLLoss", op, x)


def _read_class_loss(given: Arguments) -> Reading | None:
    x, label = given["input"], given["label"]
    if x.ndim < 2 or not given.get("use_softmax", True):
        return None
    axis = given.get("axis", 1)
    if label.is_floating_point():
        label = label.moveaxis(axis, 1)
    elif label.ndim == x.ndim:
        label = label.squeeze(axis)
    weight = None if given["weight"] is None else given["weight"].tolist()
    return Reading({"x": x.moveaxis(axis, 1), "target": label}, {"weight": weight})


def _huber_loss(op: HuberLoss, x: Spec, target: Spec) -> Spelling:
    return layer("paddle.nn.SmoothL1Loss", 2, reduction=op.reduction, delta=op.delta, is_huber=True)


def _smooth_l1_loss(op: SmoothL1Loss, x: Spec, target: Spec) -> Arguments:
    if not op.beta:
        raise UnsupportedError("Paddle's SmoothL1Loss divides by delta, so beta cannot be 0")
    return {"reduction": op.reduction, "delta": op.beta, "is_huber": False}


def _beta(layer: Any, found: Arguments) -> None:
    if not found["is_huber"]:
        found["beta"] = found["delta"]


def _cosine_similarity(op: CosineSimilarity, x1: Spec, x2: Spec) -> Arguments:
    # Paddle looks the axis up in each input, so it is counted from the end, where they align.
    rank = max(len(x1.shape), len(x2.shape))
    axis = op.dim % rank - rank
    if -axis > min(len(x1.shape), len(x2.shape)):
        raise UnsupportedError("Paddle's CosineSimilarity needs the axis in both inputs")
    return op.arguments | {"dim": axis}


ROWS = {
    **{op: Row(partial(_loss, name), name) for op, name in _SAME_ARGUMENTS.items()},
    "cross_entropy": Row(_cross_entropy, "CrossEntropyLoss", {"paddle.nn.functional.cross_entropy": _read_class_loss}),
    "nll_loss": Row(_nll_loss, "NLLLoss", {"paddle.nn.functional.nll_loss": _read_class_loss}),
    # One class serves both. It is read as the op of its name, which is what a port means by it.
    "huber_loss": Row(_huber_loss),
    "smooth_l1_loss": layer_row("paddle.nn.SmoothL1Loss", _smooth_l1_loss, settings=_beta),
    "cosine_similarity": layer_row(
        "paddle.nn.CosineSimilarity",
        _cosine_similarity,
        calls={"paddle.nn.functional.cosine_similarity": None},
        renamed={"dim": "axis"},
    ),
    "pairwise_distance": layer_row("paddle.nn.PairwiseDistance", renamed={"eps": "epsilon"}),
}

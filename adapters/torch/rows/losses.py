from typing import Any

from harness.adapter import UnsupportedError
from harness.adapter.ops import Op, Spec
from harness.adapter.table import Arguments, Row, Spelling, layer_row, loss_layer

from ..aten import Use


def _read(use: Use) -> str:
    use.arguments["reduction"] = ("none", "mean", "sum")[use.arguments["reduction"]]
    for role in ("weight", "pos_weight"):
        if (node := use.arguments.get(role)) is not None:
            if use.context.is_variable(node):
                raise UnsupportedError(f"a computed {role}")
            values = use.context.value(node)
            # The function may have repeated it for each row of the batch.
            while values.ndim > 1 and (values == values[0]).all():
                values = values[0]
            use.arguments[role] = values.tolist()
    return use.as_op()


def _loss(name: str, calls: str, also: str = "") -> Row:
    def spell(op: Op, x: Spec, *others: Spec) -> Spelling:
        return loss_layer(f"torch.nn.{name}", f"torch.tensor({{}}, dtype=torch.{x.dtype})", op, op.arguments)

    return Row(spell, f"{name} {also}", {calls: _read})


def _norm_as_p(module: Any, found: Arguments) -> None:
    found["p"] = found.pop("norm")


_CLASSES = {
    "binary_cross_entropy": "BCELoss",
    "binary_cross_entropy_with_logits": "BCEWithLogitsLoss",
    "hinge_embedding_loss": "HingeEmbeddingLoss",
    "huber_loss": "HuberLoss",
    "kl_div": "KLDivLoss",
    "l1_loss": "L1Loss",
    "margin_ranking_loss": "MarginRankingLoss",
    "mse_loss": "MSELoss",
    "smooth_l1_loss": "SmoothL1Loss",
    "soft_margin_loss": "SoftMarginLoss",
}
ROWS = {
    **{op: _loss(name, op) for op, name in _CLASSES.items()},
    "cross_entropy": _loss("CrossEntropyLoss", "cross_entropy_loss"),
    "nll_loss": _loss("NLLLoss", "nll_loss nll_loss_nd", also="NLLLoss2d"),
    "cosine_similarity": layer_row("torch.nn.CosineSimilarity"),
    "pairwise_distance": layer_row("torch.nn.PairwiseDistance", settings=_norm_as_p),
}

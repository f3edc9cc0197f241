from functools import partial

from harness.ops import Op, Spec

from ...loss_spelling import loss_layer
from ...spelling import Row, Spelling

_CLASSES = {
    "binary_cross_entropy": "BCELoss",
    "binary_cross_entropy_with_logits": "BCEWithLogitsLoss",
    "cosine_similarity": "CosineSimilarity",
    "cross_entropy": "CrossEntropyLoss",
    "hinge_embedding_loss": "HingeEmbeddingLoss",
    "huber_loss": "HuberLoss",
    "kl_div": "KLDivLoss",
    "l1_loss": "L1Loss",
    "margin_ranking_loss": "MarginRankingLoss",
    "mse_loss": "MSELoss",
    "nll_loss": "NLLLoss",
    "pairwise_distance": "PairwiseDistance",
    "smooth_l1_loss": "SmoothL1Loss",
    "soft_margin_loss": "SoftMarginLoss",
}


def _loss(target: str, op: Op, *inputs: Spec) -> Spelling:
    return loss_layer(f"torch.nn.{target}", f"torch.tensor({{}}, dtype=torch.{inputs[0].dtype})", op, op.arguments)


ROWS: dict[str, Row] = {name: partial(_loss, target) for name, target in _CLASSES.items()}

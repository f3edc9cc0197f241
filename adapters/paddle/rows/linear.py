"""Linear layers, embeddings and matrix products."""

from harness.adapter.ops import Linear, Spec
from harness.adapter.table import Arguments, WeightLayout, layer_row

from ..reading import Reading, calling


def _linear(op: Linear, x: Spec) -> Arguments:
    return {"in_features": x.shape[-1], "out_features": op.out_features, "bias_attr": None if op.bias else False}


def _read_embedding(given: Arguments) -> Reading | None:
    if given["padding_idx"] is None or given["sparse"]:
        return None
    rows, width = given["weight"].shape
    return Reading({name: given[name] for name in ("x", "weight")}, {"num_embeddings": rows, "embedding_dim": width})


ROWS = {
    "linear": layer_row("paddle.nn.Linear", _linear, stored={"weight": WeightLayout(("weight",), transposed=True)}),
    "matmul": calling("matmul"),
    "bmm": calling("bmm"),
    "embedding": layer_row("paddle.nn.Embedding", calls={"paddle.nn.functional.embedding": _read_embedding}),
}

"""The lookup table."""

import random

from .arrays import Array, namespace
from .definition import Integer, Size, variant
from .op import Call, Gradients, Op, register
from .sparse import SparseRows
from .specs import IndexRange, Proposal, Shape, Slot, Spec, require


@register
class Embedding(Op):
    """y[..., :] = weight[x[...], :].

    Row `padding_idx` is returned as it is stored, and gets no gradient. With `sparse`, the gradient
    holds only the rows that were read.
    """

    name = "embedding"
    num_embeddings: Size
    embedding_dim: Size
    padding_idx: Integer | None = None
    sparse: bool = False

    def infer(self, x: Spec) -> Spec:
        require(x.dtype == "int64", f"needs int64 ids, but was given {x}")
        require(
            -self.num_embeddings <= (self.padding_idx or 0) < self.num_embeddings,
            f"padding_idx {self.padding_idx} is not one of {self.num_embeddings} rows",
        )
        return Spec((*x.shape, self.embedding_dim), "float")

    def slots(self, x: Spec) -> dict[str, Slot]:
        return {"weight": Slot((self.num_embeddings, self.embedding_dim), (-1.0, 1.0))}

    def index_ranges(self, x: Spec) -> dict[str, IndexRange]:
        return {"x": IndexRange(self.num_embeddings)}

    def is_padding(self, ids: Array) -> Array:
        return ids == (-1 if self.padding_idx is None else self.padding_idx % self.num_embeddings)

    def contributions(self, ids: Array, values: Array) -> tuple[Array, Array]:
        """The rows that get a gradient, and what each gets."""
        if self.padding_idx is None:
            return ids, values
        kept = ~self.is_padding(ids)
        return ids[kept], values[kept]

    def forward(self, call: Call, x: Array, weight: Array) -> Array:
        return weight.take(x, 0)

    def backward(self, call: Call, grad: Array, x: Array, weight: Array) -> Gradients:
        ids, values = self.contributions(x.reshape(-1), grad.reshape(-1, self.embedding_dim))
        rows = SparseRows(ids, values, self.num_embeddings)
        return {"weight": rows if self.sparse else rows.dense()}

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        rows = rng.randint(2, 8)
        arguments: dict[str, object] = {"num_embeddings": rows, "embedding_dim": rng.randint(1, 6)}
        if rng.random() < 0.5:
            arguments["padding_idx"] = rng.randrange(-rows, rows)
        return Proposal(arguments | {"sparse": rng.random() < 0.3}, dtype="int64")


@variant("padding_row_zeroed", "the padding row reads as zeros, whatever is stored")
class _PaddingRowZeroed(Embedding):
    def forward(self, call: Call, x: Array, weight: Array) -> Array:
        return namespace(weight).where(self.is_padding(x)[..., None], 0.0, super().forward(call, x, weight))


@variant("padding_row_trained", "the padding row gets a gradient")
class _PaddingRowTrained(Embedding):
    def contributions(self, ids: Array, values: Array) -> tuple[Array, Array]:
        return ids, values


@variant("repeated_ids_overwrite", "a repeated id keeps only its last gradient")
class _LastWriteWins(Embedding):
    def contributions(self, ids: Array, values: Array) -> tuple[Array, Array]:
        ids, values = super().contributions(ids, values)
        ids, latest = namespace(values).unique(ids[::-1], return_index=True)
        return ids, values[::-1][latest]


@variant("gradient_scaled_by_frequency", "a repeated id's gradients are averaged, not summed")
class _ScaledByFrequency(Embedding):
    def contributions(self, ids: Array, values: Array) -> tuple[Array, Array]:
        ids, values = super().contributions(ids, values)
        _, position, counts = namespace(values).unique(ids, return_inverse=True, return_counts=True)
        return ids, values / counts[position, None].astype(values.dtype)

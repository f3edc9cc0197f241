"""The multi-head attention layer."""

import random
from typing import Any, Literal

from .arrays import Array, namespace, unbroadcast
from .attention import SOURCES, Attention
from .definition import Size, variant
from .op import Call, Gradients, register
from .specs import Draw, Proposal, Shape, Slot, Spec, require


def _project_back(grad: Array, x: Array, weight: Array) -> tuple[Array, Array, Array]:
    """The gradients of x, weight and bias in x @ weight.T + bias."""
    rows = grad.reshape(-1, grad.shape[-1])
    return grad @ weight, rows.T @ x.reshape(-1, x.shape[-1]), rows.sum(axis=0)


@register
class MultiHeadAttention(Attention):
    """Query, key and value are projected and cut into heads; each head attends; out_proj joins them.

    Inputs are [batch, length, features]. The key defaults to the query, and the value to the key.
    in_proj_weight stacks the three projections; where the inputs differ in features, they are
    q_proj_weight, k_proj_weight and v_proj_weight. A float mask is added to the scores, and a bool mask is
    true where a key is hidden. It is [queries, keys] or [batch * num_heads, queries, keys], or with
    `mask_type: key_padding`, [batch, keys].
    """

    name = "multi_head_attention"
    inputs = ("query",)
    optional_inputs = ("key", "value", "mask")
    num_heads: Size
    bias: bool = True
    batch_first: Literal[True] = True
    mask_type: Literal["attention", "key_padding"] = "attention"

    def sources(self, inputs: tuple[Any, ...]) -> list[Any]:
        return [inputs[min(position, len(inputs) - 1)] for position in range(3)]

    def infer(self, *inputs: Spec) -> Spec:
        (query, key, value), mask = self.sources(inputs), inputs[3] if len(inputs) > 3 else None
        require(len(query.shape) == 3, f"needs a query of [batch, length, features], but was given {query}")
        self.check_sources(query, key, value, mask)
        (batch, queries, features), keys = query.shape, key.shape[1]
        require(features % self.num_heads == 0, f"cannot cut {features} features into {self.num_heads} heads")
        if mask is not None:
            shapes: list[Shape] = [(batch, keys)]
            if self.mask_type == "attention":
                require(not self.is_causal, "takes an attention mask or is_causal, but not both")
                shapes = [(queries, keys), (batch * self.num_heads, queries, keys)]
            wanted = " or ".join(str(list(shape)) for shape in shapes)
            require(mask.shape in shapes, f"needs a mask of {wanted}, but was given {mask}")
        return Spec(query.shape, query.dtype)

    def slots(self, *inputs: Spec) -> dict[str, Slot]:
        sizes = [source.shape[-1] for source in self.sources(inputs)]
        features = sizes[0]
        if sizes == [features] * 3:
            slots = {"in_proj_weight": Slot.by_fan_in((3 * features, features), features)}
        else:
            named = zip("qkv", sizes, strict=True)
            slots = {f"{letter}_proj_weight": Slot.by_fan_in((features, size), size) for letter, size in named}
        if self.bias:
            slots["in_proj_bias"] = Slot.by_fan_in((3 * features,), features)
        slots["out_proj.weight"] = Slot.by_fan_in((features, features), features)
        if self.bias:
            slots["out_proj.bias"] = Slot.by_fan_in((features,), features)
        return slots

    def working_elements(self, *inputs: Spec) -> int:
        (batch, queries, features), keys = inputs[0].shape, int(self.sources(inputs)[1].shape[1])
        return batch * (self.num_heads * queries * keys + 2 * (queries + keys) * features)

    def projections(self, weights: dict[str, Array]) -> list[Array]:
        if "in_proj_weight" not in weights:
            return [weights[f"{letter}_proj_weight"] for letter in "qkv"]
        stacked = weights["in_proj_weight"].reshape(3, -1, weights["in_proj_weight"].shape[1])
        return [stacked[position] for position in range(3)]

    def split_heads(self, x: Array) -> Array:
        return x.reshape(*x.shape[:2], self.num_heads, -1).swapaxes(1, 2)

    def join_heads(self, heads: Array) -> Array:
        return heads.swapaxes(1, 2).reshape(heads.shape[0], heads.shape[2], -1)

    def for_heads(self, mask: Array) -> Array:
        if self.mask_type == "key_padding":
            return mask[:, None, None]
        return mask.reshape(-1, self.num_heads, *mask.shape[1:]) if mask.ndim == 3 else mask

    def forward(self, call: Call, *inputs: Array, **weights: Array) -> Array:
        projected = [x @ weight.T for x, weight in zip(self.sources(inputs), self.projections(weights), strict=True)]
        if self.bias:
            biases = weights["in_proj_bias"].reshape(3, -1)
            projected = [x + biases[position] for position, x in enumerate(projected)]
        query, key, value = map(self.split_heads, projected)
        heads, saved = self.attend(query, key, value, self.for_heads(inputs[3]) if len(inputs) > 3 else None)
        joined = self.join_heads(heads)
        call.saved = joined, saved
        output = joined @ weights["out_proj.weight"].T
        return output + weights["out_proj.bias"] if self.bias else output

    def backward(self, call: Call, grad: Array, *inputs: Array, **weights: Array) -> Gradients:
        xp, (joined, saved) = namespace(grad), call.saved
        grad, out_weight, out_bias = _project_back(grad, joined, weights["out_proj.weight"])
        heads, scores = self.attend_back(self.split_heads(grad), saved)
        parts = zip(map(self.join_heads, heads.values()), self.sources(inputs), self.projections(weights), strict=True)
        to_sources, to_weights, to_biases = zip(*(_project_back(*part) for part in parts), strict=True)
        gradients = {"out_proj.weight": out_weight}
        if self.bias:
            gradients |= {"out_proj.bias": out_bias, "in_proj_bias": xp.concatenate(to_biases)}
        if "in_proj_weight" in weights:
            gradients["in_proj_weight"] = xp.concatenate(to_weights)
        else:
            gradients |= {f"{letter}_proj_weight": part for letter, part in zip("qkv", to_weights, strict=True)}
        for name, part in zip(self.sources(SOURCES[: len(inputs)]), to_sources, strict=True):
            gradients[name] = gradients[name] + part if name in gradients else part
        if "mask" in call.needs and len(inputs) > 3:
            gradients["mask"] = unbroadcast(scores, self.for_heads(inputs[3]).shape).reshape(inputs[3].shape)
        return gradients

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if len(shape) != 3:
            return None
        (batch, queries, features), keys = shape, rng.randint(1, 5)
        heads = rng.choice([count for count in range(1, 5) if features % count == 0])
        source = Draw((batch, keys, rng.choice([features, features, 3])))
        mask = rng.choice([(queries, keys), (batch * heads, queries, keys), None])
        others: tuple[Draw, ...] = (
            source,
            source,
            Draw(mask or (batch, keys), rng.choice(["bool", "float"])),
        )
        others = others[: rng.choice([0, 0, 1, 2, 3, 3, 3])]
        arguments: dict[str, object] = {
            "num_heads": heads,
            "batch_first": True,
            "bias": rng.random() < 0.8,
            "is_causal": rng.random() < 0.4 and not (len(others) == 3 and mask),
            "mask_type": "key_padding" if len(others) == 3 and not mask else "attention",
        }
        return Proposal(arguments, others)


@variant("heads_interleaved", "each head takes every n-th feature, not a run of them")
class _HeadsInterleaved(MultiHeadAttention):
    def split_heads(self, x: Array) -> Array:
        return x.reshape(*x.shape[:2], -1, self.num_heads).transpose(0, 3, 1, 2)

    def join_heads(self, heads: Array) -> Array:
        return heads.transpose(0, 2, 3, 1).reshape(heads.shape[0], heads.shape[2], -1)


@variant("scores_over_model_size", "the scores are divided by the root of all features, not of one head's")
class _ScoresOverModelSize(MultiHeadAttention):
    def factor(self, features: int) -> float:
        return super().factor(features * self.num_heads)

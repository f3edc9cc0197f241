"""Scaled dot-product attention."""

import math
import random
from typing import Any

from .arrays import Array, may_be_stored, namespace, unbroadcast
from .axes import replaced
from .definition import Positive, variant
from .op import Call, Gradients, Op, register, require_float
from .specs import Draw, Proposal, Shape, Spec, require

SOURCES = ("query", "key", "value")


class Attention(Op):
    takes_a_mask = True
    is_causal: bool = False

    def check_sources(self, query: Spec, key: Spec, value: Spec, mask: Spec | None) -> None:
        require_float(query, key, value, *([mask] if mask and mask.dtype != "bool" else []))
        fits = query.shape[:-2] == key.shape[:-2] and key.shape[:-1] == value.shape[:-1]
        require(
            fits and len(query.shape) == len(key.shape) >= 2,
            f"needs [..., length, features] and a value for each key, but was given {query}, {key}, {value}",
        )

    def factor(self, features: int) -> float:
        return 1 / math.sqrt(features)

    def hidden(self, scores: Array, is_hidden: Array) -> Array:
        return namespace(scores).where(is_hidden, -math.inf, scores)

    def is_future(self, scores: Array, ahead: int = 0) -> Array:
        xp, (queries, keys) = namespace(scores), scores.shape[-2:]
        return xp.arange(keys) > xp.arange(queries)[:, None] + ahead

    def without_future(self, scores: Array) -> Array:
        return self.hidden(scores, self.is_future(scores))

    def exponentials(self, shifted: Array) -> Array:
        return namespace(shifted).exp(shifted)

    def softmax(self, scores: Array) -> Array:
        """A query that may see no key attends to none."""
        xp, top = namespace(scores), scores.max(axis=-1, keepdims=True)
        is_blind = top == -math.inf
        weights = self.exponentials(scores - xp.where(is_blind, 0.0, top))
        return weights / xp.where(is_blind, 1.0, weights.sum(axis=-1, keepdims=True))

    def scores(self, query: Array, key: Array, mask: Array) -> Array:
        scores = query @ key.swapaxes(-1, -2) * self.factor(query.shape[-1])
        if mask is not None:
            scores = self.hidden(scores, mask) if mask.dtype.kind == "b" else scores + mask
        return self.without_future(scores) if self.is_causal else scores

    def attend(self, query: Array, key: Array, value: Array, mask: Array) -> tuple[Array, Any]:
        """The output, and what `attend_back` needs. A bool mask is true where a key is hidden."""
        weights = self.softmax(self.scores(query, key, mask))
        output = may_be_stored(weights) @ value
        return output, (query, key, value, weights, output)

    def attend_back(self, grad: Array, saved: Any) -> tuple[Gradients, Array]:
        """The gradients of the three sources, and of the scores."""
        query, key, value, weights, output = saved
        scores = weights * (grad @ value.swapaxes(-1, -2) - (grad * output).sum(axis=-1, keepdims=True))
        scaled = may_be_stored(scores) * self.factor(query.shape[-1])
        sources = scaled @ key, scaled.swapaxes(-1, -2) @ query, weights.swapaxes(-1, -2) @ grad
        return dict(zip(SOURCES, sources, strict=True)), scores


# The first variant that fits is named, so those met in a framework come before the likely slips.
@variant("stops_at_minus_64", "a logit more than 64 below the largest is raised to 64 below it")
class _StopsAtMinus64(Attention):
    def exponentials(self, shifted: Array) -> Array:
        return super().exponentials(namespace(shifted).maximum(shifted, -64.0))


@variant("blind_query_is_nan", "a query that may see no key gives NaN, not zeros")
class _BlindQueryIsNan(Attention):
    def softmax(self, scores: Array) -> Array:
        is_blind = scores.max(axis=-1, keepdims=True) == -math.inf
        return namespace(scores).where(is_blind, math.nan, super().softmax(scores))


@variant("blind_query_averages", "a query that may see no key gives the mean of the values, not zeros")
class _BlindQueryAverages(Attention):
    def softmax(self, scores: Array) -> Array:
        is_blind = scores.max(axis=-1, keepdims=True) == -math.inf
        return super().softmax(namespace(scores).where(is_blind, 0.0, scores))


@variant("causal_adds_minus_1e4", "the causal mask adds -1e4, so a large enough score sees the future")
class _CausalAddsMinus1e4(Attention):
    def without_future(self, scores: Array) -> Array:
        return namespace(scores).where(self.is_future(scores), scores - 1e4, scores)


@variant("mask_adds_minus_1e9", "a bool mask adds -1e9, so a query that may see no key attends to all")
class _MaskAddsMinus1e9(Attention):
    def hidden(self, scores: Array, is_hidden: Array) -> Array:
        return namespace(scores).where(is_hidden, scores - 1e9, scores)

    def attend(self, query: Array, key: Array, value: Array, mask: Array) -> tuple[Array, Any]:
        if self.is_causal and mask is not None and mask.dtype.kind == "b":
            # A key that two masks hide is lowered once.
            mask = mask & ~self.is_future(query @ key.swapaxes(-1, -2))
        return super().attend(query, key, value, mask)


@variant("scores_unscaled", "the scores are not divided by the root of the head size")
class _ScoresUnscaled(Attention):
    def factor(self, features: int) -> float:
        return 1.0


@variant("scores_over_head_size", "the scores are divided by the head size, not by its root")
class _ScoresOverHeadSize(Attention):
    def factor(self, features: int) -> float:
        return 1 / features


@variant("causal_from_end", "the causal mask is aligned with the last key, not the first")
class _CausalFromEnd(Attention):
    def without_future(self, scores: Array) -> Array:
        return self.hidden(scores, self.is_future(scores, scores.shape[-1] - scores.shape[-2]))


@variant("causal_sees_next", "the causal mask lets each query see one key too many")
class _CausalSeesNext(Attention):
    def without_future(self, scores: Array) -> Array:
        return self.hidden(scores, self.is_future(scores, 1))


@register
class ScaledDotProductAttention(Attention):
    """y = softmax(query @ key.T * scale + attn_mask) @ value, over the last two axes.

    `scale` defaults to 1 / sqrt(features). A bool mask is true where a query may see a key. With `is_causal`,
    query i sees keys 0 to i. A query that may see no key gives zeros. With `enable_gqa`, keys and values may have
    fewer heads than the queries, on the third axis from the end; each then serves a run of neighbouring query heads.
    """

    name = "scaled_dot_product_attention"
    inputs = SOURCES
    optional_inputs = ("attn_mask",)
    scale: Positive | None = None
    enable_gqa: bool = False

    def infer(self, query: Spec, key: Spec, value: Spec, attn_mask: Spec | None = None) -> Spec:
        if self.enable_gqa:
            fits = min(len(each.shape) for each in (query, key, value)) >= 3
            require(fits, "with enable_gqa, needs [..., heads, length, features]")
            heads, shared = query.shape[-3], key.shape[-3]
            require(value.shape[-3] == shared, f"needs as many heads of values as of keys, but has {value} and {key}")
            require(heads % shared == 0, f"cannot share {shared} heads of keys among {heads} heads of queries")
            key, value = (Spec(replaced(each.shape, -3, heads), each.dtype) for each in (key, value))
        self.check_sources(query, key, value, attn_mask)
        require(query.shape[-1] == key.shape[-1], f"cannot compare the queries {query} with the keys {key}")
        if attn_mask is not None:
            require(not self.is_causal, "takes attn_mask or is_causal, but not both")
            scores = (*query.shape[:-1], key.shape[-2])
            sizes = zip(reversed(attn_mask.shape), reversed(scores), strict=False)
            fits = 2 <= len(attn_mask.shape) <= len(scores) and all(own in (1, size) for own, size in sizes)
            require(fits, f"cannot broadcast the mask {attn_mask} to the scores {list(scores)}")
        return Spec((*query.shape[:-1], value.shape[-1]), query.dtype)

    def working_elements(self, query: Spec, key: Spec, *others: Spec) -> int:
        return math.prod(query.shape[:-1]) * key.shape[-2]

    def factor(self, features: int) -> float:
        return super().factor(features) if self.scale is None else self.scale

    def for_each_head(self, shared: Array, group: int) -> Array:
        return namespace(shared).repeat(shared, group, -3)

    def summed_over_group(self, grad: Array, group: int) -> Array:
        return grad.reshape(replaced(grad.shape, -3, -1, group)).sum(axis=-3)

    def _group(self, query: Array, key: Array) -> int:
        """How many query heads share a head of keys."""
        return int(query.shape[-3] // key.shape[-3]) if self.enable_gqa else 1

    def forward(self, call: Call, query: Array, key: Array, value: Array, attn_mask: Array = None) -> Array:
        if (group := self._group(query, key)) > 1:
            key, value = self.for_each_head(key, group), self.for_each_head(value, group)
        is_bool = attn_mask is not None and attn_mask.dtype.kind == "b"
        output, call.saved = self.attend(query, key, value, ~attn_mask if is_bool else attn_mask)
        return output

    def resume(self, call: Call, saved: dict[str, Array], *inputs: Array) -> None:
        """`saved` has the `output`, and each query's `logsumexp` of its scores."""
        query, key, value, *masks = inputs
        if (group := self._group(query, key)) > 1:
            key, value = self.for_each_head(key, group), self.for_each_head(value, group)
        xp, scores = namespace(query), self.scores(query, key, masks[0] if masks else None)
        # What is saved for a query that sees no key differs among kernels.
        shifted = scores - xp.where(xp.isfinite(saved["logsumexp"]), saved["logsumexp"], 0.0)[..., None]
        call.saved = query, key, value, may_be_stored(self.exponentials(shifted)), may_be_stored(saved["output"])

    def backward(self, call: Call, grad: Array, *inputs: Array) -> Gradients:
        gradients, scores = self.attend_back(grad, call.saved)
        if (group := self._group(*inputs[:2])) > 1:
            gradients |= {name: self.summed_over_group(gradients[name], group) for name in SOURCES[1:]}
        if "attn_mask" in call.needs and len(inputs) > 3:
            gradients["attn_mask"] = unbroadcast(scores, inputs[3].shape)
        return gradients

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if len(shape) < 2:
            return None
        keys, masking = (
            rng.choice([shape[-2], rng.randint(1, 5)]),
            rng.choice(["", "causal", "bool", "float"]),
        )
        batch, is_grouped = shape[:-2], len(shape) > 2 and rng.random() < 0.4
        if is_grouped:
            batch = (*batch[:-1], rng.choice([heads for heads in range(1, batch[-1] + 1) if batch[-1] % heads == 0]))
        others = [Draw((*batch, keys, features)) for features in (shape[-1], rng.choice([shape[-1], 3]))]
        if masking in ("bool", "float"):
            mask = rng.choice([(shape[-2], keys), (*shape[:-1], keys), (*shape[:-2], 1, keys)])
            others.append(Draw(mask, "bool" if masking == "bool" else "float"))
        arguments = {"is_causal": masking == "causal", "scale": rng.choice([None, None, 0.3]), "enable_gqa": is_grouped}
        return Proposal(dict(arguments), tuple(others))


@variant("heads_tiled", "the heads of keys and values are tiled, not interleaved, so query head h reads head h mod n")
class _HeadsTiled(ScaledDotProductAttention):
    def for_each_head(self, shared: Array, group: int) -> Array:
        return namespace(shared).concatenate([shared] * group, -3)

    def summed_over_group(self, grad: Array, group: int) -> Array:
        return grad.reshape(replaced(grad.shape, -3, group, -1)).sum(axis=-4)


@variant("group_averaged", "a shared head's gradient is the mean over its query heads, not the sum")
class _GroupAveraged(ScaledDotProductAttention):
    def summed_over_group(self, grad: Array, group: int) -> Array:
        return super().summed_over_group(grad, group) / group

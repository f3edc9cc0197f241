"""Softmax, and fused attention."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from harness.adapter import UnsupportedError
from harness.adapter.calls import Claim, Expression, KernelCall, apply, kernels

from .operands import asked, converted, filled, leading

_ATTENTION = """_scaled_dot_product_cudnn_attention _scaled_dot_product_efficient_attention
_scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_for_cpu"""
_SAMPLED = 32
_FEW_BLOCKS = 256
_LEAST_SPREAD = 0.03


def _rows(dim: int, *arrays: Any) -> tuple[list[Any], int, list[tuple[Any, int]]]:
    """Along the last axis they are rows, which can be judged apart."""
    if arrays[0].ndim and dim not in (-1, arrays[0].ndim - 1):
        return list(arrays), dim, []
    rows = [each.reshape(-1, each.shape[-1] if each.ndim else 1) for each in arrays]
    return rows, -1, [(each, 0) for each in rows]


def _softmax(call: KernelCall) -> Iterator[Claim]:
    (x, got), dim, cut = _rows(call["dim"], converted(call["self"], call.result), call.result)
    yield Claim(apply(call.name.lstrip("_"), x, dim=dim), got, cut=cut)


def _safe_softmax(call: KernelCall) -> Iterator[Claim]:
    """A row that is masked throughout gives zeros."""
    (x, got), dim, cut = _rows(call["dim"], converted(call["self"], call.result), call.result)
    if (is_blind := np.broadcast_to((x == -np.inf).all(dim, keepdims=True), x.shape)).any():
        yield filled(0, got[is_blind], "its result in the masked rows")
        x, got, cut = (
            np.where(is_blind, x.dtype.type(0), x),
            np.where(is_blind, got.dtype.type(1 / x.shape[dim]), got),
            [],
        )
    yield Claim(apply("softmax", x, dim=dim), got, cut=cut)


def _softmax_backward(call: KernelCall) -> Iterator[Claim]:
    (output, grad, got), dim, cut = _rows(call["dim"], call["output"], call["grad_output"], call.result)
    x = output.astype(got.dtype, copy=False)
    expression = apply(call.name.lstrip("_").removesuffix("_backward_data"), x, dim=dim)
    cut += [(x, 0)] * bool(cut)
    yield Claim(expression, upstream=grad, gradients=[(x, got)], saved={"output": output}, cut=cut)


def _causal_mask(call: KernelCall) -> Any:
    """FlashAttention on a GPU aligns it with the last key, and the other kernels with the first."""
    queries, keys = call["query"].shape[-2], call["key"].shape[-2]
    from_end = call.name.removesuffix("_backward").endswith("flash_attention")
    return np.tri(queries, keys, keys - queries if from_end else 0, bool)


def _attended(call: KernelCall) -> tuple[Expression, list[Any]]:
    """Also gives its operands: three views, since one tensor may be all three, and the mask if there is one."""
    if call["dropout_p"] or call.get("q_descale") is not None:
        raise UnsupportedError("the dropout mask that it draws" if call["dropout_p"] else "quantized operands")
    query, key, value = (call[name].view() for name in ("query", "key", "value"))
    mask, is_causal = call.get("attn_mask", call.get("attn_bias")), call["is_causal"]
    if is_causal and (mask is not None or query.shape[-2] != key.shape[-2]):
        seen = np.zeros((), query.dtype) if mask is None else mask
        mask, is_causal = np.where(_causal_mask(call), seen, np.array(-np.inf, seen.dtype)), False
    operands = [query, key, value, *([] if mask is None else [mask])]
    arguments = {"is_causal": is_causal, "scale": call["scale"], "enable_gqa": query.shape[1] != key.shape[1]}
    return apply("scaled_dot_product_attention", *operands, **arguments), operands


def _by_head(arrays: list[Any]) -> list[tuple[Any, int]]:
    """Along the batch, or the heads if they are more. A mask that is broadcast there stays whole."""
    query, key = arrays[:2]
    axis = int(query.shape[1] == key.shape[1] > len(query))
    return [(each, axis) for each in arrays if each.ndim > 2 and each.shape[axis] == query.shape[axis]]


def _logsumexp(call: KernelCall, array: Any) -> Any:
    """Kernels pad it, or give it a last axis."""
    batch, heads, queries = call["query"].shape[:3]
    return array.reshape(batch, heads, -1)[..., :queries]


def _has_spread(call: KernelCall) -> bool:
    """Weights that lie within a few ulps of each other are all rounded one way."""
    query, key = (call[name][..., :_SAMPLED, :].astype(np.float32) for name in ("query", "key"))
    scores = query[:, :: query.shape[1] // key.shape[1]] @ key.swapaxes(-1, -2)
    spreads = scores.std(-1).mean(-1) * abs(call.get("scale", 1 / math.sqrt(query.shape[-1])))
    return bool(spreads.min() > _LEAST_SPREAD)


def _attention(call: KernelCall) -> Iterator[Claim]:
    (expression, operands), (output, saved) = _attended(call), call.results[:2]
    yield Claim(expression, output, cut=_by_head([*operands, output]), unbiased=[output] * _has_spread(call))
    if saved is None or not saved.size or not call.get("compute_log_sumexp", True):
        return
    query, key, _, *masks = operands
    masks = masks or [np.where(_causal_mask(call), np.float32(0), np.float32(-np.inf))] * call["is_causal"]
    keys = np.repeat(key, query.shape[1] // key.shape[1], 1).swapaxes(-1, -2)
    scores = apply("mul", apply("matmul", query, keys), other=call.get("scale", 1 / math.sqrt(query.shape[-1])))
    saved = _logsumexp(call, saved)
    for mask in masks:
        scores = apply("add", scores, mask)
        # Kernels differ in what they save for a query that sees no key.
        saved = np.where((mask == -np.inf).all(-1), saved.dtype.type(-np.inf), saved)
    cut = _by_head([query, keys, saved, *masks])
    # For half-precision operands, the CPU's kernel takes exponentials that are good to four digits.
    coarse = "float16" if query.itemsize == 2 else None
    yield Claim(apply("logsumexp", scores, dim=-1), saved, "its saved logsumexp", cut=cut, stored_as=coarse)


def _attention_backward(call: KernelCall) -> Iterator[Claim]:
    (expression, operands), (grad,) = _attended(call), leading(call, 1)
    gradients = asked(operands, call.results, call.get("grad_input_mask"))
    saved = {"output": call["out"], "logsumexp": _logsumexp(call, call["logsumexp"])}
    cut = _by_head([*operands, grad, *saved.values(), *(got for _, got in gradients)]) if len(gradients) <= 3 else []
    # A long sum over blocks of queries falls short in half precision.
    unbiased = [got for _, got in gradients[: 3 if grad.shape[2] <= _FEW_BLOCKS else 1]] * _has_spread(call)
    yield Claim(expression, upstream=grad, gradients=gradients, saved=saved, cut=cut, unbiased=unbiased)


KERNELS = {
    **kernels("_log_softmax _softmax", _softmax),
    **kernels("_safe_softmax", _safe_softmax),
    **kernels("_log_softmax_backward_data _softmax_backward_data", _softmax_backward),
    **kernels(_ATTENTION, _attention),
    **kernels(" ".join(f"{name}_backward" for name in _ATTENTION.split()), _attention_backward),
}

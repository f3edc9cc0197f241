"""Paddle's functions that have recorded differences, as calls of the catalogue's ops."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional
from paddle.nn.layer import transformer

from harness.port.framework import Model, Observer, Settings, StandIn, Tensor, plain_settings


@dataclass(frozen=True)
class _Use:
    op: str
    settings: Settings
    operands: dict[str, Tensor]
    """In the catalogue's names and layouts. None for one that was left out."""
    axes: list[int] = field(default_factory=list)
    """A swap of axes, between the function's result and the op's."""


def _class_loss(op: str, given: dict[str, Any]) -> _Use | None:
    x, label = given["input"], given["label"]
    if not given.get("use_softmax", True):
        return None
    axis = given.get("axis", 1)
    if label.is_floating_point():
        label = label.moveaxis(axis, 1)
    elif label.ndim == x.ndim:
        label = label.squeeze(axis)
    weight = None if given["weight"] is None else given["weight"].tolist()
    return _Use(op, plain_settings(given) | {"weight": weight}, {"x": x.moveaxis(axis, 1), "target": label})


def _softmax(op: str, given: dict[str, Any]) -> _Use:
    return _Use(op, plain_settings(given), {"x": given["x"]})


def _pool(op: str, given: dict[str, Any]) -> _Use | None:
    if given.get("return_mask") or given.get("data_format", "").endswith("C"):
        return None
    settings = plain_settings(given) | {"count_include_pad": not given.get("exclusive")}
    return _Use(op, settings, {"x": given["x"]})


def _convolution(op: str, given: dict[str, Any]) -> _Use | None:
    if given["data_format"].endswith("C") or not isinstance(given["padding"], str):
        return None
    channels, _, *kernel = given["weight"].shape
    settings = {"out_channels": channels, "kernel_size": kernel, "padding": given["padding"].lower()}
    settings["bias"] = given["bias"] is not None
    return _Use(op, plain_settings(given) | settings, {name: given[name] for name in ("x", "weight", "bias")})


def _embedding(op: str, given: dict[str, Any]) -> _Use | None:
    if given["padding_idx"] is None or given["sparse"]:
        return None
    rows, width = given["weight"].shape
    settings = {"num_embeddings": rows, "embedding_dim": width, "padding_idx": given["padding_idx"]}
    return _Use(op, settings, {name: given[name] for name in ("x", "weight")})


def _cosine(op: str, given: dict[str, Any]) -> _Use:
    return _Use(op, plain_settings(given), {name: given[name] for name in ("x1", "x2")})


def _attention(op: str, given: dict[str, Any]) -> _Use | None:
    if given["query"].ndim != 4:
        return None
    sources = {name: given[name].transpose([0, 2, 1, 3]) for name in ("query", "key", "value")}
    return _Use(op, plain_settings(given), sources | {"attn_mask": given["attn_mask"]}, [0, 2, 1, 3])


def _multi_head(op: str, given: dict[str, Any]) -> _Use | None:
    layer, query, mask = given["self"], given["query"], given["attn_mask"]
    if given["cache"] is not None or mask is None:
        return None
    operands = {name: query if given[name] is None else given[name] for name in ("query", "key", "value")}
    scores = [query.shape[0], layer.num_heads, query.shape[1], operands["key"].shape[1]]
    mask = getattr(mask, "converted_from", mask)
    mask = mask if mask.is_floating_point() else mask.astype("bool").logical_not()
    operands["mask"] = mask.expand(scores).flatten(0, 1)
    projections = {"q": layer.q_proj, "k": layer.k_proj, "v": layer.v_proj}
    operands |= {f"{letter}_proj_weight": projection.weight.T for letter, projection in projections.items()}
    operands |= {"out_proj.weight": layer.out_proj.weight.T, "out_proj.bias": layer.out_proj.bias}
    if has_bias := layer.out_proj.bias is not None:
        operands["in_proj_bias"] = paddle.concat([projection.bias for projection in projections.values()])
    return _Use(op, {"num_heads": layer.num_heads, "bias": has_bias}, operands)


_Reader = Callable[[str, dict[str, Any]], _Use | None]
_READERS: dict[str, _Reader] = {
    **dict.fromkeys(("cross_entropy", "nll_loss"), _class_loss),
    **{f"{kind}_pool{rank}d": _pool for kind in ("avg", "max") for rank in (1, 2, 3)},
    **{f"conv{rank}d": _convolution for rank in (1, 2, 3)},
    "log_softmax": _softmax,
    "embedding": _embedding,
    "cosine_similarity": _cosine,
    "scaled_dot_product_attention": _attention,
}


def replacements(model: Model, observer: Observer) -> list[tuple[Any, str, Callable[..., Any]]]:
    """For each function: its owner, its name, and a form of it that shows its calls to the observer."""
    places = [(functional, op, op, reader) for op, reader in _READERS.items()]
    places.append((nn.MultiHeadAttention, "forward", "multi_head_attention", _multi_head))
    watched = [
        (owner, name, _watched(model, observer, getattr(owner, name), partial(reader, op)))
        for owner, name, op, reader in places
    ]
    return [*watched, (transformer, "_convert_attention_mask", partial(_marked, transformer._convert_attention_mask))]


def _marked(convert: Any, mask: Tensor, dtype: Any) -> Tensor:
    """A transformer layer turns a bool mask into numbers before its attention sees it."""
    converted = convert(mask, dtype)
    if converted is not mask:
        converted.converted_from = mask
    return converted


def _watched(
    model: Model, observer: Observer, original: Any, read: Callable[[dict[str, Any]], _Use | None]
) -> Callable[..., Any]:
    def watched(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        try:
            given = inspect.signature(original).bind(*args, **kwargs)
        except TypeError:
            return result  # An argument went by one of its other names.
        given.apply_defaults()
        if not model.is_tensor(result) or (use := read(given.arguments)) is None:
            return result
        operands = {name: tensor for name, tensor in use.operands.items() if tensor is not None}
        arrays = {name: model.array(tensor) for name, tensor in operands.items()}
        output = model.array(result).transpose(use.axes or list(range(result.ndim)))
        if (stand_in := observer.function(use.op, use.settings, arrays, output)) is None:
            return result
        result = _applied(model, stand_in, operands)
        return result.transpose(use.axes) if use.axes else result

    return watched


def _applied(model: Model, stand_in: StandIn, operands: dict[str, Tensor]) -> Tensor:
    sources = {name: tensor.clone() for name, tensor in operands.items() if model.needs_gradient(tensor)}
    if not sources:
        return model.tensor(stand_in.output)

    class Catalogue(paddle.autograd.PyLayer):  # type: ignore[misc]
        @staticmethod
        def forward(context: Any, *tensors: Tensor) -> Tensor:
            return model.tensor(stand_in.output)

        @staticmethod
        def backward(context: Any, gradient: Tensor) -> tuple[Tensor, ...]:
            found = stand_in.backward(model.array(gradient))
            return tuple(
                model.tensor(np.asarray(found.get(name, np.zeros(tensor.shape)))) for name, tensor in sources.items()
            )

    return Catalogue.apply(*sources.values())

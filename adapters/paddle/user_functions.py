"""Paddle's functions that have recorded differences, as calls of the catalogue's ops."""

import inspect
import pkgutil
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import paddle
from paddle.nn.layer import transformer

from harness.adapter.models import StandIn, Tensor, plain_settings
from harness.adapter.ops import OPS
from harness.adapter.table import ops_by_call
from parity_recorder.paddle.tensors import from_array, to_array, widened

from .reading import Reading
from .rows import ROWS

Around = Callable[[Any, Callable[[], Any]], Any]
"""Takes a result, and a function that gives what replaces it."""
CALLS = ops_by_call(ROWS)
_WITH_DIFFERENCES = (
    "avg_pool1d avg_pool2d avg_pool3d conv1d conv2d conv3d cosine_similarity cross_entropy embedding log_softmax "
    "max_pool1d max_pool2d max_pool3d multi_head_attention nll_loss scaled_dot_product_attention"
).split()


def read(call: str, bound: inspect.BoundArguments) -> Reading | None:
    """A call of one of `CALLS` as its op, with all of the op's arguments that the call gives."""
    op, reader = CALLS[call]
    bound.apply_defaults()
    reading = reader(bound.arguments) if reader else _read_renamed(op, bound)
    settings = plain_settings(ROWS[op].named_back(bound.arguments))
    return reading and reading._replace(settings=settings | reading.settings)


def _read_renamed(op: str, bound: inspect.BoundArguments) -> Reading | None:
    """None if the call sets an argument that the op lacks, or gives a tensor for a number."""
    covered = {"name", "dtype", *(ROWS[op].renamed.get(name, name) for name in OPS[op].model_fields)}
    tensors = []
    for name, value in bound.arguments.items():
        if isinstance(value, paddle.Tensor):
            tensors.append(value)
        elif name not in covered and value != bound.signature.parameters[name].default:
            return None
    names = OPS[op].inputs
    return Reading(dict(zip(names, tensors, strict=True))) if len(tensors) == len(names) else None


def replacements(stand_in: Callable[..., StandIn | None], around: Around) -> list[tuple[Any, str, Callable[..., Any]]]:
    """For each function: its owner, its name, and a form of it whose result `stand_in` may replace."""
    watched = []
    for call, (op, _) in CALLS.items():
        if op in _WITH_DIFFERENCES:
            owner, _, name = call.rpartition(".")
            watched.append((pkgutil.resolve_name(owner), name, _watched(stand_in, around, call, op)))
    return [*watched, (transformer, "_convert_attention_mask", partial(_marked, transformer._convert_attention_mask))]


def _marked(convert: Any, mask: Tensor, dtype: Any) -> Tensor:
    """A transformer layer turns a bool mask into numbers before its attention sees it."""
    converted = convert(mask, dtype)
    if converted is not mask:
        converted.converted_from = mask
    return converted


def _watched(stand_in: Callable[..., StandIn | None], around: Around, call: str, op: str) -> Callable[..., Any]:
    original = pkgutil.resolve_name(call)
    signature = inspect.signature(original)

    def watched(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        try:
            given = signature.bind(*args, **kwargs)
        except TypeError:
            return result  # An argument went by one of its other names.
        return around(result, partial(_replaced, stand_in, call, op, given, result))

    return watched


def _replaced(
    stand_in: Callable[..., StandIn | None], call: str, op: str, given: inspect.BoundArguments, result: Any
) -> Any:
    if not isinstance(result, paddle.Tensor) or (reading := read(call, given)) is None:
        return result
    operands = {name: tensor for name, tensor in reading.operands.items() if tensor is not None}
    arrays = {name: widened(to_array(tensor)) for name, tensor in operands.items()}
    output = to_array(result).transpose(reading.axes or list(range(result.ndim)))
    if (found := stand_in(op, reading.settings, arrays, output)) is None:
        return result
    applied = _applied(found, operands, result.place)
    return applied.transpose(reading.axes) if reading.axes else applied


def _applied(stand_in: StandIn, operands: dict[str, Tensor], place: Any) -> Tensor:
    sources = {name: tensor.clone() for name, tensor in operands.items() if not tensor.stop_gradient}
    if not sources or not paddle.is_grad_enabled():
        return from_array(stand_in.output, place)

    class Catalogue(paddle.autograd.PyLayer):  # type: ignore[misc]
        @staticmethod
        def forward(context: Any, *tensors: Tensor) -> Tensor:
            return from_array(stand_in.output, place)

        @staticmethod
        def backward(context: Any, gradient: Tensor) -> tuple[Tensor, ...]:
            found = stand_in.backward(to_array(gradient))
            return tuple(from_array(found.get(name, np.zeros(each.shape)), place) for name, each in sources.items())

    return Catalogue.apply(*sources.values())

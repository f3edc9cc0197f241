"""Names the slip at the place where two runs part."""

import math
from collections.abc import Iterator

import numpy as np

from harness.adapter.models import Layer, Settings, plain_settings
from harness.ops.arrays import HostArray
from parity_recorder.events import Value

from .attention import attention_cause
from .layouts import nearest_layout
from .losses import loss_cause
from .placing import Origin, Stretch
from .relations import Cause, activation_of, formula_cause, simple_cause
from .settings import describe_differences, differences
from .trace import LOSS, op_name

Names = tuple[str, str]
_CLIPS = frozenset("clamp clamp_min clamp_max clip hardtanh".split())
_ARITHMETIC = {"add": "adds", "sub": "subtracts", "mul": "multiplies by", "div": "divides by", "pow": "raises to"}
_OF_LAYOUT = (
    "dtype",
    "device",
    "layout",
    "memory_format",
    "pin_memory",
    "non_blocking",
    "name",
    "half_to_float",
    "momentum",
)
_EARLIER = 8


def cause_of(origin: Origin, names: Names) -> Cause | None:
    causes = filter(None, _causes(origin, names))
    # The forward passes agreed, so gradients of two shapes are those of two different tensors.
    return next((each for each in causes if not (origin.is_backward and each.key == "shape")), None)


def _causes(origin: Origin, names: Names) -> Iterator[Cause | None]:
    """From the most telling to the least."""
    ours, theirs = origin.sides
    expected, value = meeting(origin)
    outer = [_enclosing(side) for side in origin.sides]
    if origin.is_in_layer:
        ignored = ("momentum", "eps", "training") if origin.is_backward else ("momentum",)
        yield by_settings(ours.described(ours.layer), theirs.described(theirs.layer), names, ignored)
    elif outer[0] and outer[1] and outer[0].op and outer[0].op == outer[1].op:
        yield by_settings(outer[0], outer[1], names, ("training", "batch_first", "eps"))
    if not origin.is_backward:
        yield attention_cause(ours, theirs, names)
        yield loss_cause(ours, theirs, names)
        yield _clipping(ours, theirs, names)
        if expected is not None and value is not None and value.dtype.kind == "f" and not np.isnan(value).any():
            text = formula_cause(value, expected, _earlier(origin, expected), names)
            yield Cause("formula", text) if text else None
        yield _activations(ours, theirs, names)
    plain = simple_cause(value, expected, names)
    yield plain if plain and plain.key != "shape" else None
    yield _by_arguments(ours.first, theirs.first, names)
    if ours.first and theirs.first and op_name(ours.first) == op_name(theirs.first):
        yield simple_cause(theirs.first.shadow, ours.first.shadow, names)
    yield _extra_arithmetic(ours, theirs, names)
    yield None if origin.is_backward else _extra_term(ours, theirs, names)
    # A user's own attributes seldom say why a gradient differs behind equal values.
    yield None if origin.is_backward else by_settings(outer[0], outer[1], names, ("training", "batch_first"))
    yield _tables(ours, theirs, names)
    if ours.after is not None and plain and plain.key == "shape":
        cause = by_settings(ours.described(ours.after), theirs.described(theirs.after), names, ("momentum", "dim"))
        yield cause and Cause(cause.key, f"in {theirs.after}, whose input has another size on each side, {cause.text}")
    if ours.other_weights and theirs.other_weights:
        said = [f"the {name}'s {side.other_weights[0]}" for name, side in zip(names, origin.sides, strict=True)]
        yield Cause("weights", f"{said[1]} does not hold the values of {said[0]}")
    yield plain


def has_other_order(origin: Origin) -> bool:
    """A layer reads the same numbers on both sides, but not in the same places."""
    ours, theirs = (side.entered() for side in origin.sides)
    if ours is None or theirs is None or ours.shape != theirs.shape or origin.is_backward:
        return False
    cause = simple_cause(theirs, ours, ("", ""))
    return cause is not None and cause.key == "order"


def is_inside(origin: Origin) -> bool:
    """Whether the slip is a layer's, and not that of the code between two."""
    if not origin.is_in_layer:
        return False
    layers = [side.described(side.layer) for side in origin.sides]
    return by_settings(layers[0], layers[1], ("", ""), ("momentum",)) is not None or not has_other_order(origin)


def meeting(origin: Origin) -> tuple[HostArray | None, HostArray | None]:
    """The reference's tensor and the other side's that would be equal but for the slip."""
    if is_inside(origin):
        ours, theirs = (side.leaving.shadow if side.leaving else None for side in origin.sides)
    else:
        ours, theirs = (side.entered() for side in origin.sides)
    if ours is not None and theirs is not None and ours.shape != theirs.shape and ours.size == theirs.size:
        layout = nearest_layout(ours, theirs)
        ours = layout.apply(ours) if layout else ours
    return ours, theirs


def by_settings(ours: Layer | None, theirs: Layer | None, names: Names, ignored: tuple[str, ...]) -> Cause | None:
    if ours is None or theirs is None:
        return None
    if ours.op and theirs.op and ours.op != theirs.op:
        return Cause("settings", f"the {names[0]} uses {ours.title} and the {names[1]} {theirs.title}")
    has_modes = "norm" in ours.op or not ours.op
    differing = [name for name in differences(ours.settings, theirs.settings) if name not in ignored]
    differing = [name for name in differing if name != "training" or has_modes]
    text = describe_differences(ours.settings, theirs.settings, differing, names)
    if text and differing[-1] == "momentum":
        text += ", as the weight of the new batch"
    return Cause("settings", text) if text else None


def _enclosing(side: Stretch) -> Layer | None:
    """The layer whose own code the first op is."""
    path = side.first.site.module if side.first else None
    return side.described(path.rpartition(".")[0] if path and side.layer == path != LOSS else path)


def _numbers(value: Value) -> Settings:
    return plain_settings(value.arguments, _OF_LAYOUT)


def _clipping(ours: Stretch, theirs: Stretch, names: Names) -> Cause | None:
    clips = [next((each for each in side.values if op_name(each) in _CLIPS), None) for side in (ours, theirs)]
    if not any(clip and clip is side.first for clip, side in zip(clips, (ours, theirs), strict=True)):
        return None
    bounds = [clip and [each for each in clip.arguments.values() if type(each) in (int, float)] for clip in clips]
    said = [f"clips at {' and '.join(f'{bound:.6g}' for bound in each)}" if each else "does not" for each in bounds]
    side = int(not bounds[0])
    text = f"the clipping differs: the {names[side]} {said[side]}, and the {names[1 - side]} {said[1 - side]}"
    return Cause("clipping", text) if said[0] != said[1] else None


def _activations(ours: Stretch, theirs: Stretch, names: Names) -> Cause | None:
    """Either side may write its activation out, and go on to use it before the next layer."""
    applied = []
    for side in (ours, theirs):
        inputs = [each.shadow for each in side.earlier if side.first and each.id in side.first.inputs]
        inputs = [each for each in (*inputs, *(side.first.operands.values() if side.first else ())) if each is not None]
        x = next((each for each in inputs if each.dtype.kind == "f"), None)
        results = [each.shadow for each in reversed(side.values[:12]) if each.shadow is not None and x is not None]
        applied.append(
            next(
                filter(None, (activation_of(each, x) for each in results if x is not None and each.dtype.kind == "f")),
                None,
            )
        )
    if None in applied or applied[0] == applied[1]:
        return None
    return Cause("formula", f"the {names[0]} applies {applied[0]} and the {names[1]} {applied[1]}")


def _by_arguments(ours: Value | None, theirs: Value | None, names: Names) -> Cause | None:
    if ours is None or theirs is None or (op := op_name(ours)) != op_name(theirs):
        return None
    settings = _numbers(ours), _numbers(theirs)
    if op in _ARITHMETIC:
        numbers = [_operand_numbers(ours), _operand_numbers(theirs)]
        if list(map(len, numbers)) == [1, 1] and not math.isclose(numbers[0][0], numbers[1][0], rel_tol=1e-6):
            text = f"the {names[0]} {_ARITHMETIC[op]} {numbers[0][0]:.8g}, and the {names[1]} {numbers[1][0]:.8g}"
            return Cause("argument", text)
    said = describe_differences(*settings, differences(*settings), names)
    return Cause("argument", f"in {op}, {said}") if said else None


def _extra_arithmetic(ours: Stretch, theirs: Stretch, names: Names) -> Cause | None:
    """One side applies a number, and then goes on as the other does."""
    for name, own, peer in zip(names, (ours, theirs), (theirs, ours), strict=True):
        if len(own.values) > 1 and peer.first and op_name(own.values[1]) == op_name(peer.first):
            op, numbers = op_name(own.values[0]), _operand_numbers(own.values[0])
            if op in _ARITHMETIC and op != op_name(peer.first) and len(numbers) == 1:
                key = "factor" if op in ("mul", "div") else "argument"
                return Cause(key, f"only the {name} {_ARITHMETIC[op]} {numbers[0]:.8g} here")
    return None


def _extra_term(ours: Stretch, theirs: Stretch, names: Names) -> Cause | None:
    """One side computes the other's whole loss, and goes on, as for label smoothing or a penalty."""
    for name, own, peer in zip(names, (ours, theirs), (theirs, ours), strict=True):
        if own.first and own.first.site.module == LOSS and not peer.first:
            return Cause("extra_term", f"only the {name} has a further term or step, {op_name(own.first)}")
    return None


def _operand_numbers(value: Value) -> list[float]:
    return [each for name, each in _numbers(value).items() if type(each) in (int, float) and name != "alpha"]


def _tables(ours: Stretch, theirs: Stretch, names: Names) -> Cause | None:
    for side in (1, 0):
        if stored := [each.name for each in (ours, theirs)[side].other_tables if each.name]:
            text = f"the {names[side]}'s table {stored[0]} holds other values than any of the {names[1 - side]}'s"
            return Cause("table", text)
    return None


def _earlier(origin: Origin, like: HostArray) -> dict[str, HostArray]:
    """The latest distinct tensors of this size that both sides have, by the other side's names for them."""
    side = origin.other if origin.other.earlier else origin.reference
    whole, found = side.trace.whole_layers(), dict[float, tuple[str, HostArray]]()
    for value in side.earlier:
        if value.shadow is not None and value.shadow.size == like.size and (value.op or "input" in value.name):
            layer = whole.get(value.site.module)
            name = f"the output of {layer}" if layer else f"an earlier {op_name(value)}"
            found.setdefault(
                round(value.sums[4], 9), (name if value.op else "the input", value.shadow.reshape(like.shape))
            )
    return dict(list(found.values())[: -_EARLIER - 1 : -1])

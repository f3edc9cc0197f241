"""Ask the op catalogue whether one side computes a listed variant of a layer or an optimizer."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from harness import ops
from harness.adapter.models import Layer, Settings
from harness.ops.arrays import HostArray
from harness.ops.definition import Definition

from .departures import Departure
from .measure import distance
from .passes import LOSS, OUTPUT, Call, Point
from .tape import Tape

_Definition = TypeVar("_Definition", bound=Definition)


@dataclass(frozen=True)
class Quantity:
    """What to compute of a layer: its output, or the gradient or new value of an operand."""

    operand: str | None = None
    """None for the output, and empty for the first input."""
    is_gradient: bool = False


def built(kinds: Iterable[type[_Definition]], settings: Settings) -> list[_Definition]:
    built = []
    for kind in kinds:
        try:
            built.append(kind(**{name: value for name, value in settings.items() if name in kind.model_fields}))
        except ValueError:
            continue  # The catalogue has no such op.
    return built


def departures(
    definitions: Iterable[_Definition],
    compute: Callable[[_Definition], HostArray | None],
    tensors: tuple[HostArray | None, HostArray | None],
    allowance: float,
    needing: frozenset[str] = frozenset(),
) -> list[Departure]:
    """`tensors` holds the port's, then the reference's."""

    def gives(definition: _Definition, wanted: HostArray | None) -> bool:
        try:
            return distance(compute(definition), wanted) <= allowance
        except (ValueError, TypeError, IndexError, KeyError):
            return False  # The layer was used in a way that the op does not cover.

    found = []
    for definition, is_port in itertools.product(definitions, (True, False)):
        other, plain = tensors if is_port else tensors[::-1]
        if gives(definition, plain):
            fitting = [variant for variant in definition.variants() if gives(definition.varied(variant), other)]
            causes = [(variant.key, variant.cause) for variant in fitting]
            causes += [("missing_gradient", "the gradient is missing")] * (other is None)
            found += [Departure(definition, key, cause, is_port, needing) for key, cause in causes]
    return found


def layer_departures(
    tape: Tape,
    calls: Sequence[Call],
    counterpart: Layer,
    quantity: Quantity,
    tensors: tuple[HostArray | None, HostArray | None],
    allowance: float,
) -> list[Departure]:
    """For these calls of one layer of the reference. `tensors` are the port's and its own, in its layout."""
    layer = calls[0].layer
    if layer.path in (OUTPUT, LOSS) and tape.side.loss_layer is not None:
        layer = tape.side.loss_layer
        # A loss that is a plain function may be any of the catalogue's, with its defaults.
        kinds = [kind for kind in ops.OPS.values() if kind.inputs[1:] == ("target",) and layer.op in ("", kind.name)]
    else:
        kinds = [ops.OPS[layer.op]] if layer.op in ops.OPS else []
    has_bias = {"bias": "bias" in layer.weights} if layer.weights else {}
    frozen = {role for each in (layer, counterpart) for role, weight in each.weights.items() if not weight.trainable}
    trainable = [role for role in layer.weights if role not in frozen]

    def compute(op: ops.Op) -> HostArray | None:
        weights = {role: tape.weights[weight.name].astype(np.float64) for role, weight in layer.weights.items()}
        if layer.transposed:
            weights["weight"] = weights["weight"].T
        total = None
        for call in calls:
            application = ops.Call(layer.settings.get("training", True), [op.inputs[0], *trainable])
            result = _apply(tape, op, application, call, weights, quantity)
            total = result if total is None or not quantity.is_gradient else total + result
        return total

    needing = trainable + ["x"] * (calls[0].point(False).gradient in tape.values or calls[0].layer is not layer)
    definitions = built(kinds, layer.settings | has_bias)
    return departures(definitions, compute, tensors, allowance, frozenset(needing))


def _apply(
    tape: Tape, op: ops.Op, application: ops.Call, call: Call, weights: dict[str, HostArray], quantity: Quantity
) -> Any:
    """Run one call, and leave its new buffers in `weights`."""
    is_loss = call.layer.path in (OUTPUT, LOSS)
    given = [tape.values[Point(OUTPUT)], *tape.batch.targets] if is_loss else [tape.values[call.point(False)]]
    inputs = [array.astype(np.float64) if array.dtype.kind == "f" else array for array in map(np.asarray, given)]
    application.output = op.forward(application, *inputs, **weights)
    if quantity.is_gradient:
        upstream = np.ones_like(application.output) if is_loss else tape.values[call.point(True).gradient]
        return op.backward(application, upstream, *inputs, **weights).get(quantity.operand or op.inputs[0])
    weights.update(application.buffers or {})
    return np.asarray(application.output) if quantity.operand is None else weights[quantity.operand]


@dataclass(frozen=True)
class Stepped:
    """Some elements of one weight, as an optimizer met them."""

    weight: HostArray
    gradient: HostArray
    settings: Settings


def rule_departures(
    history: Sequence[Stepped], value: HostArray, expected: HostArray, allowance: float
) -> list[Departure]:
    """For the change that the last step of `history` made to those elements."""
    settings = history[-1].settings

    def compute(rule: ops.Rule) -> HostArray:
        state = {name: np.full_like(value, fill) for name, fill in rule.initial_state().items()}
        for count, step in enumerate(history, 1):
            change, state = rule.update(step.weight, step.gradient, state, count, step.settings["lr"])
        return -np.asarray(change)

    kinds = [ops.RULES[settings["type"]]] if settings["type"] in ops.RULES else []
    return departures(built(kinds, settings), compute, (value, expected), allowance)

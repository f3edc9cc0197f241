"""Find out how a user's model can be run: in float64 or not, and with which gradients."""

from dataclasses import dataclass
from typing import Any

from harness.errors import InputError, UnsupportedError

from .framework import Array, model_class
from .links import stateless_layers
from .measure import UNIT, distance, magnitude
from .passes import Batch, Pass, Side, Trace


@dataclass
class Surveyed:
    side: Side
    trace: Trace
    weights: dict[str, Array]
    """As the user gave them."""

    @property
    def progress(self) -> tuple[bool, bool, int]:
        return self.trace.error is None, self.trace.finished_forward, len(self.trace.calls)


def _survey(side: Side, batch: Batch) -> Surveyed:
    weights = {name: side.model.read(name) for name in side.model.weights}
    trace = Pass(side).run(weights, batch)
    if trace.error is not None:
        # Code such as `x.numpy()` refuses an input that needs a gradient.
        side.has_input_gradient = False
        trace = Pass(side).run(weights, batch)
    stateless = stateless_layers(trace)
    side.in_place = {call.layer.path for call in trace.calls if call.returns_input and call.layer.path in stateless}
    return Surveyed(side, trace, weights)


def survey(name: str, model: Any, loss: Any, training: bool | None, batch: Batch) -> dict[str, Surveyed]:
    """A copy of the model in each dtype, and its first pass."""
    surveyed = {}
    kind = model_class(model)
    for dtype in ("float64", "float32"):
        try:
            copy = kind(model, dtype, training)
        except (TypeError, RuntimeError) as error:
            raise InputError(f"the {name} cannot be copied, and is only ever run as a copy: {error}") from error
        surveyed[dtype] = _survey(
            Side(name, copy, *(copy.adopt_loss(loss) if loss is not None else (None, None))), batch
        )
    return surveyed


def require_repeatable(surveyed: Surveyed, batch: Batch) -> None:
    """Left-over randomness would pass for rounding, and so widen every allowance."""
    again = Pass(surveyed.side).run(surveyed.weights, batch, backward=False)
    for label, first in surveyed.trace.outputs.items():
        if distance(again.outputs.get(label), first) > 64 * UNIT * magnitude(first):
            raise UnsupportedError(
                f"the {surveyed.side.name} gives another output each time it runs, even with dropout switched off; "
                'use mode="eval", or pass its noise as an input'
            )

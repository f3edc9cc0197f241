"""Find out how a user's model can be run: in float64 or not, and with which gradients."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from harness.errors import InputError, UnsupportedError
from harness.ops.arrays import HostArray

from .framework import model_class
from .functions import excuse
from .links import stateless_layers
from .measure import UNIT, distance, magnitude
from .passes import Batch, Pass, Side, Trace


@dataclass
class Surveyed:
    side: Side
    trace: Trace
    weights: dict[str, HostArray]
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


def survey(name: str, model: Any, loss: Any, training: bool | None, batch: Batch, excuses: bool) -> dict[str, Surveyed]:
    """A copy of the model in each dtype, and its first pass."""
    kind, sides = model_class(model), []
    if hasattr(loss, "state_dict") and (other := model_class(loss)) is not kind:
        raise InputError(
            f"the {name} is a {kind.framework} model, but its loss is {other.framework}'s; "
            "give loss as a pair: the reference's, then the port's"
        )
    for dtype in ("float64", "float32"):
        try:
            copy = kind(model, dtype, training)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"the {name} cannot be copied, and is only ever run as a copy: {error}") from error
        sides.append(Side(name, copy, *(copy.adopt_loss(loss) if loss is not None else (None, None))))
        sides[-1].excuser = excuse if excuses else None
    wide = _survey(sides[0], batch)
    if wide.trace.error is not None:
        return {"float64": wide, "float32": _survey(sides[1], batch)}
    narrow = replace(wide.side, model=sides[1].model, loss=sides[1].loss)
    weights = {name: value.astype(np.float32) for name, value in wide.weights.items()}
    return {"float64": wide, "float32": Surveyed(narrow, wide.trace, weights)}


def require_repeatable(surveyed: Surveyed, batch: Batch) -> None:
    """Left-over randomness would pass for rounding, and so widen every allowance."""
    again = Pass(surveyed.side).run(surveyed.weights, batch, backward=False)
    earlier = surveyed.trace
    if surveyed.side.model.dtype != "float64":
        earlier = Pass(surveyed.side).run(surveyed.weights, batch, backward=False)
    is_training = any(layer.settings.get("training") for layer in surveyed.side.model.layers[:1])
    for label, first in earlier.outputs.items():
        if distance(again.outputs.get(label), first) > 64 * UNIT * magnitude(first):
            raise UnsupportedError(
                f"the {surveyed.side.name} gives another output each time it runs, even with dropout switched off; "
                "pass its noise as an input" + ', or use mode="eval"' * is_training
            )

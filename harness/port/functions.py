"""Take a framework's recorded differences out of the functions that a model calls, so that the rest can be compared."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from harness import ops
from harness.adapter.models import Model, Settings, StandIn
from harness.ops.arrays import HostArray

from .departures import Excuse
from .labels import recorded
from .measure import UNIT, distance, magnitude
from .variants import built, departures

_CLOSE = 64 * UNIT


def excuse(
    model: Model, op_name: str, settings: Settings, operands: Mapping[str, HostArray], output: HostArray
) -> tuple[Excuse, StandIn] | None:
    """The recorded difference that gave this output, and the catalogue's maths to go on with."""
    # In the model's own dtype, as some variants show otherwise in float32.
    kind, arrays = ops.OPS[op_name], dict(operands)
    inputs = [arrays.pop(name) for name in kind.inputs + kind.optional_inputs if name in arrays]

    def compute(op: ops.Op) -> HostArray:
        return np.asarray(op.forward(ops.Call(needs=operands), *inputs, **arrays))

    for op in built([kind], settings):
        call = ops.Call(needs=operands)
        try:
            call.output = plain = np.asarray(op.forward(call, *inputs, **arrays))
        except (ValueError, TypeError, IndexError):
            return None  # The function was used in a way that the op does not cover.
        allowance = _CLOSE * magnitude(plain)
        if distance(output, plain) <= allowance:
            return None
        for departure in departures([op], compute, (output, plain), allowance):
            if departure.is_port and (known := recorded("forward", departure, model)):
                return Excuse(departure, known), StandIn(plain, partial(_backward, op, call, inputs, arrays))
    return None


def _backward(
    op: ops.Op, call: ops.Call, inputs: list[HostArray], weights: dict[str, HostArray], gradient: HostArray
) -> Mapping[str, HostArray]:
    return op.backward(call, gradient, *inputs, **weights)

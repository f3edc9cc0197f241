"""Compare the gradients and buffers of paired weights."""

from collections.abc import Collection
from dataclasses import dataclass

from harness.compare.pairing import Pair, Pairing
from harness.compare.units import is_within
from harness.ops.arrays import HostArray

from .measure import UNIT, distance, ratio
from .passes import Trace
from .tape import SAFETY, Tape

_SMALLEST_MOMENTUM = 1e-3


@dataclass(frozen=True, eq=False)
class Mismatch:
    """A weight's gradient, new value or change on both sides, in the reference's layout."""

    pair: Pair
    value: HostArray | None
    expected: HostArray | None
    allowance: float

    @property
    def ratio(self) -> float:
        return ratio(distance(self.value, self.expected), self.allowance)


def comparable(pairing: Pairing) -> list[Pair]:
    """The pairs of weights that both sides train. One that only a side ties or freezes is reported as such."""
    shared = [id(pair) for group in pairing.shared() for pair in group]
    return [
        pair
        for pair in pairing.pairs
        if pair.reference.weight.trainable and pair.port.weight.trainable and id(pair) not in shared
    ]


def gradients(tape: Tape, trace: Trace, pairing: Pairing, faulty: Collection[str]) -> list[Mismatch]:
    """For the weights outside the reference's `faulty` layers."""
    spoiled = {
        weight.name
        for layer in tape.side.model.layers
        if any(is_within(layer.path, path) for path in faulty)
        for weight in layer.weights.values()
    }
    compared = []
    for pair in comparable(pairing):
        if pair.reference.weight.name not in spoiled:
            value, expected = pair.taken(tape.trace.gradients, trace.gradients)
            compared.append(Mismatch(pair, value, expected, tape.allowance(pair.reference.weight.name, expected)))
    return compared


def buffers(tape: Tape, trace: Trace, pairing: Pairing) -> list[Mismatch]:
    """For the buffers that the step changed, on either side."""
    compared = []
    for pair in pairing.pairs:
        value, expected = pair.taken(tape.trace.buffers, trace.buffers)
        if value is None or expected is None or pair.port.weight.name in pairing.kept:
            continue
        # A float64 kernel may keep 1 - momentum in float32, which moves the change by its own rounding.
        momentum = pair.match[0].layer.settings.get("momentum")
        share = min(momentum, 1 - momentum) if isinstance(momentum, float) and 0 < momentum < 1 else _SMALLEST_MOMENTUM
        change = distance(expected, pair.of_reference(tape.weights))
        allowance = tape.allowance(pair.reference.weight.name, expected) + SAFETY * UNIT * change / share
        compared.append(Mismatch(pair, value, expected, allowance))
    return compared

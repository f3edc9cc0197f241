"""Differences that show without comparing a tensor: unpaired, tied, frozen and unequal weights."""

from collections.abc import Iterator, Mapping

import numpy as np

from harness.adapter.models import Layer
from harness.compare.pairing import Pairing
from harness.compare.units import Unit
from harness.ops.arrays import HostArray
from harness.results import Finding, Phase

from .measure import UNIT, distance, magnitude
from .passes import Trace
from .survey import Surveyed
from .wording import both, listed, node_name, op_of


def _finding(step: int, phase: Phase, layer: Layer, tensor: str, message: str, cause: str, key: str) -> Finding:
    node, op = node_name(layer), op_of(layer, layer)
    return Finding(step=step, node=node, op=op, phase=phase, tensor=tensor, message=message, cause=cause, variant=key)


def unpaired(pairing: Pairing, surveys: tuple[Trace, Trace], notes: list[str]) -> Iterator[Finding]:
    """A finding for each layer with weights that take part and have no counterpart; a note for the rest."""
    counterparts = {ours.layer: theirs.layer for ours, theirs in pairing.matches}
    by_layer: dict[Layer, dict[str, list[Unit]]] = {}
    for side, units, survey in zip(("reference", "port"), pairing.unpaired(), surveys, strict=True):
        ran = {call.layer.path for call in survey.calls}
        idle = []
        for unit in units:
            if unit.main.weight.name in survey.gradients or (unit.layer.op and unit.layer.path in ran):
                by_layer.setdefault(counterparts.get(unit.layer, unit.layer), {}).setdefault(side, []).append(unit)
            else:
                idle.append(unit.path)
        if idle:
            notes.append(f"not paired, as the other side has none: the {side}'s {listed(idle)}")
    for layer, sides in by_layer.items():
        said = [
            f"the {side}'s {listed([f'{unit.path} {list(unit.main.weight.shape)}' for unit in units])}"
            for side, units in sides.items()
        ]
        ours = next((ours for ours, theirs in counterparts.items() if theirs is layer), None)
        message = f"In {both(ours, layer) if ours else node_name(layer)}, {' and '.join(said)} cannot be paired"
        first = next(iter(sides.values()))[0].main.weight.name
        cause = (
            f"{'the shapes differ' if len(sides) == 2 else 'nothing on the other side fits'}; "
            f"pairs={{{first!r}: None}} leaves it out, and pairs={{'reference.path': 'port.path'}} pairs two"
        )
        yield _finding(0, "forward", layer, first, message, cause, "unpaired")


def tied_or_frozen(pairing: Pairing) -> Iterator[Finding]:
    for group in pairing.shared():
        ours, theirs = (
            [str(piece) for piece in pieces]
            for pieces in zip(*((pair.reference, pair.port) for pair in group), strict=True)
        )
        side, other, names = ("reference", "port", theirs) if ours[0] == ours[1] else ("port", "reference", ours)
        if any(pair.reference.weight.trainable or pair.port.weight.trainable for pair in group):
            layers = group[-1].match[0].layer, group[-1].match[1].layer
            cause = f"the {side} ties them, but the {other} trains {listed(names)} apart"
            yield _finding(
                0,
                "backward",
                layers[1],
                theirs[-1],
                f"The weights of {both(*layers)} are shared otherwise",
                cause,
                "tied",
            )
    for pair in pairing.pairs:
        if pair.reference.weight.trainable != pair.port.weight.trainable:
            side = "port" if pair.reference.weight.trainable else "reference"
            layers = pair.match[0].layer, pair.match[1].layer
            message = f"In {both(*layers)}, the {side}'s {getattr(pair, side)} gets no gradient"
            yield _finding(
                0,
                "backward",
                layers[1],
                f"{pair.port.weight.name}.grad",
                message,
                f"it is frozen in the {side}",
                "frozen",
            )


def unequal_weights(
    pairing: Pairing, ours: Mapping[str, HostArray], theirs: Mapping[str, HostArray]
) -> Iterator[Finding]:
    """For a port that should already hold the reference's weights."""
    for pair in pairing.pairs:
        value, expected = pair.of_port(theirs), pair.of_reference(ours)
        if distance(value, expected) > UNIT * magnitude(expected):
            layers = pair.match[0].layer, pair.match[1].layer
            is_flipped = np.array_equal(value.T, expected)
            cause = "it was loaded transposed" if is_flipped else "it was not loaded, or was loaded from another weight"
            message = f"In {both(*layers)}, {pair.port} does not hold the values of the reference's {pair.reference}"
            yield _finding(0, "forward", layers[1], pair.port.weight.name, message, cause, "weights")


def own_tables(pairing: Pairing, ours: Mapping[str, HostArray], theirs: Mapping[str, HostArray]) -> frozenset[str]:
    """The port's buffers that its code computes, and computes otherwise. Copying over them would hide a slip."""
    kept = set()
    stated = [id(match) for match in pairing.matches[: pairing.stated]]
    for pair in pairing.pairs:
        if pair.port.weight.is_buffer and not pair.role.startswith("running") and id(pair.match) not in stated:
            value, expected = pair.of_port(theirs), pair.of_reference(ours)
            is_blank = not value.any() or (value == 1).all()
            # Random draws hold no whole numbers, and are not all short decimals.
            is_computed = (value == np.round(value)).any() or np.allclose(value, np.round(value, 4), 2 * UNIT, 0)
            if is_computed and not is_blank and _is_other_table(value, expected):
                kept.add(pair.port.weight.name)
    return frozenset(kept)


def unlike_constants(ours: Surveyed, theirs: Surveyed) -> frozenset[str]:
    """The port's tensors, outside its checkpoint, that differ from those of the same name in the reference."""
    tables = [
        {
            role: weight.name
            for layer in each.side.model.layers
            for role, weight in layer.weights.items()
            if not weight.persistent
        }
        for each in (ours, theirs)
    ]
    both_have = [(ours.weights[tables[0][role]], name) for role, name in tables[1].items() if role in tables[0]]
    return frozenset(name for table, name in both_have if _is_other_table(theirs.weights[name], table))


def _is_other_table(value: HostArray, expected: HostArray) -> bool:
    return value.shape == expected.shape and distance(value, expected) > 1e-3 * magnitude(expected)

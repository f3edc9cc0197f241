"""Differences that show without running anything: unpaired, tied, frozen and unequal weights."""

from collections.abc import Collection, Iterator

import numpy as np

from harness.adapter.models import Layer
from harness.compare.causes import by_settings
from harness.compare.findings import NAMES
from harness.compare.pairing import Pair, Pairing
from harness.compare.units import Piece, Unit
from harness.results import Finding, Phase
from harness.support.text import listed

from .weights import Weights, are_alike, holds
from .wording import both, node_name

OTHER_SHAPES = "weight_shapes"
_MOST = 0.75
"""A port that holds this share of the reference's weights was meant to hold them all."""


def _finding(phase: Phase, layer: Layer, tensor: str, message: str, cause: str, key: str) -> Finding:
    node, op, message = node_name(layer), layer.op or layer.title, f"{message}: {cause}."
    return Finding(
        step=0,
        node=node,
        op=op,
        phase=phase,
        tensor=tensor,
        message=message,
        cause=cause,
        variant=key,
        check="maths",
    )


def unpaired(pairing: Pairing, used: list[Collection[str]], notes: list[str]) -> Iterator[Finding]:
    """Findings for the weights that take part and have no counterpart; a note for the rest.

    `used` has each side's weights that got a gradient, and the paths of its layers that ran.
    """
    counterparts = {ours.layer: theirs.layer for ours, theirs in pairing.matches}
    by_layer: dict[Layer, dict[str, list[Unit]]] = {}
    for side, units, ran in zip(NAMES, pairing.unpaired(), used, strict=True):
        idle = []
        for unit in units:
            if unit.main.weight.name in ran or (unit.layer.op and unit.layer.path in ran):
                by_layer.setdefault(counterparts.get(unit.layer, unit.layer), {}).setdefault(side, []).append(unit)
            else:
                idle.append(unit.path)
        if idle:
            notes.append(f"not paired, as the other side has none: the {side}'s {listed(idle)}")
    references = {theirs: ours for ours, theirs in counterparts.items()}
    if misfits := {layer: sides for layer, sides in by_layer.items() if len(sides) == 2}:
        yield _other_shapes(misfits, references)
    for layer, sides in by_layer.items():
        if layer not in misfits:
            ((side, units),) = sides.items()
            first, other = units[0].main.weight.name, NAMES[side == NAMES[0]]
            where = both(references[layer], layer) if layer in references else node_name(layer)
            said = listed([f"{unit.path} {list(unit.main.weight.shape)}" for unit in units])
            cause = f"nothing in the {other} fits"
            finding = _finding(
                "forward", layer, first, f"In {where}, the {side}'s {said} cannot be paired", cause, "unpaired"
            )
            finding.message += (
                f" pairs={{{first!r}: None}} leaves it out, and pairs={{'reference.path': 'port.path'}} pairs two."
            )
            yield finding


def _other_shapes(misfits: dict[Layer, dict[str, list[Unit]]], references: dict[Layer, Layer]) -> Finding:
    """One finding, since another width in one layer changes the shapes in those behind it."""
    (layer, sides), *others = misfits.items()
    ours, theirs = (sides[name][0].main for name in NAMES)
    reference = references.get(layer, layer)
    cause = f"the reference's {ours} has the shape {_shape(ours)}, and the port's {theirs} {_shape(theirs)}"
    if settings := by_settings(reference, layer, NAMES, ("momentum", "training", "eps")):
        cause += f"; {settings.text}"
    message = f"The weights of {both(reference, layer)} cannot be paired"
    finding = _finding("forward", layer, theirs.weight.name, message, cause, OTHER_SHAPES)
    finding.other_nodes = [node_name(other) for other, _ in others]
    return finding


def _shape(piece: Piece) -> str:
    is_flipped = piece.transposed and piece.shape != piece.weight.shape
    return f"{list(piece.shape)}" + f" (stored as {list(piece.weight.shape)})" * is_flipped


def without_consequences(found: list[Finding], unpaired: list[Finding]) -> list[Finding]:
    """A weight that was not copied gives other results in its layer. One of another shape does from there on."""
    if any(each.variant == OTHER_SHAPES for each in unpaired):
        return [each for each in found if each.check not in ("maths", "fault")]
    nodes = {each.node for each in unpaired}
    return [each for each in found if each.check != "maths" or each.node not in nodes or each.variant == "settings"]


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
                "backward",
                layers[1],
                f"{pair.port.weight.name}.grad",
                message,
                f"it is frozen in the {side}",
                "frozen",
            )


def comparable(pairing: Pairing) -> list[Pair]:
    """The pairs of weights that both sides train. One that only a side ties or freezes is reported as such."""
    shared = {id(pair) for group in pairing.shared() for pair in group}
    trained = (pair for pair in pairing.pairs if pair.reference.weight.trainable and pair.port.weight.trainable)
    return [pair for pair in trained if id(pair) not in shared]


def unequal(pairing: Pairing, ours: Weights, theirs: Weights) -> list[Pair]:
    return [pair for pair in pairing.pairs if not holds(pair, ours, theirs)]


def _constant(pair: Pair, weights: Weights, of_port: bool) -> float | None:
    """One random number is no constant, so a single one must be a short decimal."""
    values = (pair.of_port if of_port else pair.of_reference)(weights)
    first = values.flat[0]
    is_flat = values.dtype.kind == "f" and values.flat[-1] == first and (values == first).all()
    return float(first) if is_flat and (values.size > 1 or np.isclose(first, round(float(first), 3), 1e-6, 0)) else None


def weight_slips(
    pairing: Pairing, wrong: list[Pair], ours: Weights, theirs: Weights, copies: bool
) -> Iterator[Finding]:
    """Of the weights that differ, those that copying would hide a slip in, or all if nothing is copied."""
    drawn = [pair for pair in pairing.pairs if _constant(pair, ours, False) is None and not pair.port.weight.is_buffer]
    missed = {id(pair) for pair in wrong}
    held = sum(id(pair) not in missed for pair in drawn)
    holds_the_rest = held >= max(_MOST * len(drawn), 1) or held == len(drawn) - 1 > 1
    for pair in wrong:
        layers = pair.match[0].layer, pair.match[1].layer
        value, expected = pair.of_port(theirs), pair.of_reference(ours)
        constants = _constant(pair, ours, False), _constant(pair, theirs, True)
        message = f"In {both(*layers)}, {pair.port} does not hold the values of the reference's {pair.reference}"
        dtypes = [pair.reference.weight.dtype, pair.port.weight.dtype]
        is_moved = held > 0 and are_alike(np.sort(value, None), np.sort(expected, None), dtypes)
        if None not in constants and not pair.role.startswith("running"):
            cause = f"it starts at {constants[0]:.6g} in the reference and at {constants[1]:.6g} in the port"
        elif pair.port.weight.name in pairing.kept or (copies and not holds_the_rest and not is_moved):
            continue
        elif value.ndim == 2 and are_alike(value.T, expected, dtypes):
            cause = "it was loaded transposed"
        else:
            cause = (
                "it has them in another order" if is_moved else "it was not loaded, or was loaded from another weight"
            )
        yield _finding("forward", layers[1], pair.port.weight.name, message, cause, "weights")

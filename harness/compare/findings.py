"""Writes what the comparison has found as findings."""

import math
from collections.abc import Collection

from harness.adapter.models import Layer
from harness.results import Finding, Phase
from parity_recorder.events import Value

from .causes import Names, cause_of, is_inside
from .matching import Ends
from .maths import Mismatch
from .placing import Origin, Stretch
from .precision import Shortfall, jump_behind
from .relations import simple_cause
from .trace import LOSS, Kind, Quantity, Trace, op_name, source_of

NAMES = "reference", "port"
_FORWARD: tuple[Kind, ...] = ("output", "loss")
PHASES: dict[str, Phase] = {"gradient": "backward", "buffer": "state", "update": "update"}


def ends_of(reference: Trace, other: Trace, found: Collection[Mismatch]) -> Ends:
    """An integer result is no value, so the last one of the forward pass stands for it."""
    ends = []
    for trace in (reference, other):
        own = {number for each in found if (number := trace.quantities[each.name].value) is not None}
        forward = [value.id for value in trace.values.values() if value.site.phase == "forward" and value.op]
        ends.append(own or set(forward[-1:] if any(each.kind in _FORWARD for each in found) else ()))
    return ends[0], ends[1]


def node_name(path: str | None, otherwise: str = "model") -> str:
    return otherwise if path is None else "loss" if path == LOSS else path or "model"


def _both(origin: Origin, edge: str, names: Names) -> str:
    ours, theirs = (getattr(side, edge) for side in origin.sides)
    # Of the layers that feed a stretch, each side may have run another one last.
    ours = (
        theirs
        if edge == "before" and origin.other.trace.layers.keys() == origin.reference.trace.layers.keys() != set()
        else ours
    )
    return both((ours, theirs), (origin.reference.described(ours), origin.other.described(theirs)), names)


def both(paths: tuple[str | None, str | None], layers: tuple[Layer | None, Layer | None], names: Names) -> str:
    """One layer, by its path on each side."""
    our_path, path = paths
    if path == LOSS:
        return "the loss"
    if layers[0] is None or layers[1] is None:
        return node_name(path) + (f" (the {names[0]}'s {node_name(our_path)})" if our_path not in (None, path) else "")
    if our_path == path and layers[0].title.lower() == layers[1].title.lower():
        return f"{node_name(path)} ({layers[0].title}, on both sides)"
    return f"{node_name(path)} ({layers[1].title}; the {names[0]}'s {node_name(our_path)}, {layers[0].title})"


def _call_number(side: Stretch, path: str | None) -> str:
    """Of a layer that runs several times. Each call reads its weights once."""
    layer, first = side.described(path), side.first
    if layer is None or first is None or first.site.phase != "forward":
        return ""
    weights, values = {each.name for each in layer.weights.values()}, side.trace.values.values()
    weight = next((value.id for value in values if value.name in weights), None)
    readers = [
        each for each in values if weight in each.inputs and each.site.module == path and each.site.phase == "forward"
    ]
    calls = [each.id for each in readers if op_name(each) == op_name(readers[0]) and each.shape == readers[0].shape]
    reached = side.leaving.id if side.leaving and side.layer == path else first.id
    return f", call {max(sum(number <= reached for number in calls), 1)} of {len(calls)}" if len(calls) > 1 else ""


def maths_finding(origin: Origin, found: list[Mismatch], step: int = 0, names: Names = NAMES) -> Finding:
    """For differences of one pass. It lacks their sizes."""
    ours, theirs = origin.sides
    worst = max(found, key=lambda each: each.ratio)
    phase = PHASES.get(worst.kind, "forward") if origin.is_backward or not theirs.first else "forward"
    finding = Finding(step=step, node="model", op="model", phase=phase, tensor=worst.name, check="maths")
    finding.ratio = worst.ratio if math.isfinite(worst.ratio) else None
    finding.source, finding.other_source = source_of(theirs.first), source_of(ours.first)
    quantities = [side.trace.quantities.get(worst.name, Quantity(worst.kind, None)) for side in origin.sides]
    cause = cause_of(origin, names) if ours.first or theirs.first else None
    if missing := _missing(origin, found):
        side, finding.node, finding.tensor = missing
        finding.cause, finding.variant = f"the gradient is missing in the {names[side]}", "missing_gradient"
        finding.source = finding.other_source = None
        finding.message = f"The maths differs at {finding.node}, in {finding.tensor}: {finding.cause}."
        return finding
    if ours.first is None and theirs.first is None:
        cause = simple_cause(quantities[1].shadow, quantities[0].shadow, names)
    layer = theirs.described(theirs.layer) or ours.described(ours.layer)
    if is_inside(origin):
        finding.node = node_name(theirs.layer)
        finding.op = (layer and (layer.op or layer.title)) or (op_name(theirs.first) if theirs.first else "model")
        where = f"in {_both(origin, 'layer', names)}{_call_number(theirs, theirs.layer)}"
    elif cause and cause.key == "extra_term":
        finding.node, finding.op, where = "loss", "loss", "in the loss"
    elif not theirs.trace.values:
        finding.node, where = node_name(quantities[1].layer), f"in {worst.name}"
    else:
        where = _between(finding, origin, quantities[1].layer, names)
        # Where a side lacks an op, the first that differs is the next layer's, and its own code ends before that.
        lines = [
            side.entering if side.first is side.reader and side.entering and side.entering.op else side.first
            for side in origin.sides
        ]
        finding.other_source, finding.source = map(source_of, lines)
    finding.message = f"The maths{' of the backward pass' * (phase == 'backward')} differs {where}"
    finding.message += _first_ops(origin, names)
    if cause:
        finding.cause, finding.variant = cause.text, cause.key
        finding.other_source, finding.source = (
            cause.sources[0] or finding.other_source,
            cause.sources[1] or finding.source,
        )
    finding.message += f": {cause.text}." if cause else "."
    return finding


def _first_ops(origin: Origin, names: Names) -> str:
    ops = {name: op_name(side.first) for name, side in zip(names, origin.sides, strict=True) if side.first}
    if len(ops) == 2 and ops[names[0]] == ops[names[1]]:
        return f", first where both call {ops[names[0]]}"
    return ", first where " + " and ".join(f"the {name} calls {op}" for name, op in ops.items()) if ops else ""


def _between(finding: Finding, origin: Origin, owner: str | None, names: Names) -> str:
    theirs = origin.other
    start, end = (
        _both(origin, edge, names) if getattr(theirs, edge) is not None else None for edge in ("before", "after")
    )
    paths = theirs.before, theirs.after
    if origin.is_backward:
        if theirs.after is None and owner is not None:
            finding.node, finding.op = node_name(owner), op_name(theirs.first) if theirs.first else "model"
            return f"on the way to {finding.tensor}"
        (start, end), paths = (end, start), paths[::-1]
    else:
        start = start and start + _call_number(theirs, theirs.before)
    finding.node = f"{node_name(paths[0], 'input')} -> {node_name(paths[1], 'output')}"
    finding.op = "code between layers"
    finding.module = theirs.first.site.module if theirs.first and theirs.first.site.module != LOSS else None
    if paths == (None, None) and finding.module:
        finding.node = finding.module
        return f"in {finding.module}"
    result = "the output" if origin.is_backward or finding.tensor in ("output", "loss") else finding.tensor
    return f"between {start or 'the input'} and {end or result}"


def _missing(origin: Origin, found: list[Mismatch]) -> tuple[int, str, str] | None:
    """The side that lacks a gradient, where it is cut off, and the gradient. The one nearest to the loss counts."""
    trace = origin.other.trace
    for side in (1, 0):
        own = origin.sides[side].trace.quantities
        lacking = [each.name for each in found if each.kind == "gradient" and own[each.name].shadow is None]
        if lacking:
            whole = trace.whole_layers()
            ran = {
                whole.get(each.site.module): each.id for each in trace.values.values() if each.site.phase == "forward"
            }
            name = max(lacking, key=lambda name: ran.get(whole.get(trace.quantities[name].layer or "", "<none>"), -1))
            layer = trace.quantities[name].layer
            calls = [each for each in trace.values.values() if whole.get(each.site.module) == layer and each.op]
            trained = {each.layer for key, each in trace.quantities.items() if own[key].shadow is not None}
            if layer is not None and (layer in trained or not calls):
                return side, node_name(layer), name
            later = (whole.get(each.site.module) for each in trace.descendants(calls[0].id)) if calls else ()
            after = next((path for path in later if path is not None and path in trained), None)
            return side, f"{node_name(layer, 'input')} -> {node_name(after, 'output')}", name
    return None


def precision_finding(
    traces: tuple[Trace, Trace], shortfall: Shortfall, step: int = 0, names: Names = NAMES
) -> Finding | None:
    """None if it takes an op to blame, and there is none."""
    trace, name = traces[shortfall.side], names[shortfall.side]
    jump = jump_behind(trace, shortfall)
    if jump is None and not shortfall.is_certain:
        return None
    quantity = trace.quantities[shortfall.name]
    phase = PHASES.get(quantity.kind, "forward")
    finding = Finding(
        step=step, node=node_name(quantity.layer, "output"), op="model", phase=phase, tensor=shortfall.name
    )
    finding.check, finding.variant = "precision", "precision_lost"
    finding.cause = f"the {name} loses precision"
    if jump:
        value, blamed = jump.value, jump.blamed
        layer = trace.whole_layers().get(blamed.site.module)
        finding.node = finding.node if layer is None and not blamed.site.module else node_name(blamed.site.module)
        finding.op, finding.phase = op_name(blamed), blamed.site.phase
        finding.source, finding.other_source = (None, source_of(blamed))[:: -1 if shortfall.side else 1]
        finding.cause += f" in {node_name(blamed.site.module)}: {_lost(value, blamed, jump.before)}"
        finding.variant = "overflow" if value.drift == math.inf else finding.variant
    finding.message = (
        f"The maths is the same, but {finding.cause}. The {name}'s {shortfall.name} is {shortfall.own:.2g} from"
        f" its exact maths in {trace.dtype}, and the {names[1 - shortfall.side]}'s {shortfall.other:.2g} in"
        f" {traces[1 - shortfall.side].dtype}."
    )
    return finding


def _lost(value: Value, blamed: Value, before: float) -> str:
    op = op_name(value)
    if value.drift == math.inf:
        is_square = op == "square" or (op == "pow" and 2 in value.arguments.values())
        return f"{'the square (' + op + ')' if is_square else op} overflows {value.dtype}"
    if blamed is value:
        return (
            f"the {value.dtype} result of {op} is {value.drift:.2g} from its exact value, and its inputs {before:.2g}"
        )
    what = "the angles" if op in ("cos", "sin", "polar") else "its result"
    return (
        f"{op_name(blamed)} stores {what} in {blamed.dtype}, and {op} magnifies that rounding from {before:.2g} to"
        f" {value.drift:.2g}"
    )

"""Turn the differences of one step into findings that name a layer and a cause."""

import math
from collections.abc import Iterator

from harness.adapter.models import Layer
from harness.compare.settings import describe_differences, differences
from harness.ops.arrays import HostArray
from harness.results import Finding, Phase

from . import mismatches
from .causes import formula_cause, simple_cause
from .dropout import dropout_findings
from .labels import label
from .measure import magnitude
from .mismatches import Mismatch
from .passes import INPUT, LOSS, OUTPUT, Call
from .replay import Observation
from .search import Outcome, Search
from .variants import Quantity, layer_departures
from .wording import both, listed, node_name, op_of

_EARLIER = 8
_MOST_TRACED = 12
"""The differences of a step whose source is looked for, at the cost of a pass or more each."""
_START = Call(Layer(INPUT, "", ""), number=-1)


class StepFindings:
    def __init__(self, step: int, search: Search, outcome: Outcome) -> None:
        self._step, self._search, self._outcome = step, search, outcome
        self._tape, self._replay = search.tape, outcome.replay
        self._models = (search.tape.side.model, search.port.model)
        forward = [seen for seen in self._replay.observations.values() if not seen.point.is_gradient]
        self._outputs = [seen for seen in forward if seen.is_inside and not seen.point.position]

    def forward(self) -> Iterator[Finding]:
        for side, trace in (("reference", self._tape.trace), ("port", self._replay.trace)):
            for call, excuse in trace.excuses:
                op = excuse.departure.definition.name
                message = f"In the {side}'s {node_name(call.layer)}, {op} departs from its maths"
                finding = self._finding("forward", call.layer, call.layer, node_name(call.layer), message, math.inf)
                finding.op, finding.known, finding.variant = op, excuse.known, excuse.departure.key
                finding.cause = f"in the {side}, {excuse.departure.cause}"
                yield finding
        reported: set[tuple[Call, bool]] = set()
        for seen in self._outcome.forward:
            if (seen.call, seen.is_inside) not in reported:
                yield self._inside(seen) if seen.is_inside else self._between(seen)
            reported.add((seen.call, seen.is_inside))
            if seen.layout is None:
                reported.add((seen.call, True))  # The layer ran on an input that could not be corrected.
        if self._replay.trace.finished_forward:
            yield from dropout_findings(self._step, self._tape, self._replay.trace, self._outcome.is_clean)

    def state(self) -> Iterator[Finding]:
        if not self._replay.trace.finished_forward:
            return
        for wrong in mismatches.buffers(self._tape, self._replay.trace, self._search.pairing):
            ours, theirs = (unit.layer for unit in wrong.pair.match)
            in_other_mode = "training" in differences(ours.settings, theirs.settings) and self._outcome.forward
            if wrong.ratio > 1 and not in_other_mode:
                yield self._of_weight(wrong, "state")

    def backward(self) -> Iterator[Finding]:
        """From the loss to the inputs."""
        placed = [(2 * seen.call.number + (not seen.is_inside), seen) for seen in self._outcome.backward]
        numbers = {call.layer.path: call.number for call in self._replay.trace.calls}
        found: list[tuple[int, Finding]] = []
        for wrong in self._outcome.gradients:
            found.append((2 * numbers.get(wrong.pair.match[1].layer.path, 0), self._of_weight(wrong, "backward")))
        for place, seen in placed:
            found.append((-1 if seen.point.path == INPUT else place, self._gradient(seen)))
        by_place: dict[tuple[str, object], Finding] = {}
        for _, finding in sorted(found, key=lambda entry: -entry[0]):
            first = by_place.setdefault((finding.node, finding.known and finding.known.id), finding)
            first.also += [finding.tensor] * (finding.tensor not in (first.tensor, *first.also))
        yield from by_place.values()

    def _finding(self, phase: Phase, ours: Layer, theirs: Layer, tensor: str, message: str, ratio: float) -> Finding:
        return Finding(
            step=self._step,
            node=node_name(theirs),
            op=op_of(ours, theirs),
            phase=phase,
            tensor=tensor,
            message=message,
            ratio=ratio if math.isfinite(ratio) else None,
        )

    def _layers(self, seen: Observation) -> tuple[Layer, Layer]:
        return self._tape.calls[seen.point._replace(is_gradient=False)].layer, seen.call.layer

    def _tensors(self, seen: Observation) -> tuple[HostArray, HostArray | None]:
        """The port's tensor, in the reference's layout if it can be, and the reference's."""
        assert seen.value is not None
        shape = self._tape.value(seen.point._replace(is_gradient=False)).shape
        return seen.value if seen.layout is None else seen.layout.undo(seen.value, shape), self._tape.values[seen.point]

    def _by_settings(self, finding: Finding, ours: Layer, theirs: Layer, ignored: tuple[str, ...]) -> None:
        if ours.op and theirs.op and ours.op != theirs.op:
            finding.cause = f"the reference uses {ours.title} and the port {theirs.title}"
        else:
            has_modes = "norm" in ours.op or not ours.op
            names = [name for name in differences(ours.settings, theirs.settings) if name not in ignored]
            names = [name for name in names if name != "training" or has_modes]
            finding.cause = describe_differences(ours.settings, theirs.settings, names)
            if finding.cause and names[-1] == "momentum":
                finding.cause += ", as the weight of the new batch"
        finding.variant = finding.cause and "settings"

    def _label(self, finding: Finding, seen: Observation, quantity: Quantity) -> None:
        calls = [self._tape.calls[seen.point._replace(is_gradient=False)]]
        departures = layer_departures(self._tape, calls, seen.call.layer, quantity, self._tensors(seen), seen.allowance)
        label(finding, departures, self._models)

    def _inside(self, seen: Observation) -> Finding:
        ours, theirs = self._layers(seen)
        value, expected = self._tensors(seen)
        source = self._replay.observations.get(seen.point._replace(is_output=False, position=0))
        message = f"From the same input, {both(ours, theirs)} gives another result{_size(seen, expected)}"
        finding = self._finding("forward", ours, theirs, node_name(theirs), message, seen.ratio)
        if seen.point.path == LOSS:
            ours, theirs = self._tape.side.loss_layer or ours, self._search.port.loss_layer or theirs
            finding.op = ours.op or "loss"
        is_relaid = source is not None and source.layout is not None and source.layout.is_permuted
        self._by_settings(finding, ours, theirs, ("momentum", *(("batch_first", "dim") if is_relaid else ())))
        self._label(finding, seen, Quantity())
        if finding.cause is None and expected is not None:
            earlier = {} if source is None else {"its input": self._tape.value(source.point)}
            finding.cause = formula_cause(value, expected, earlier) or simple_cause(value, expected)
        return finding

    def _stretch(self, phase: Phase, before: Observation | None, after: Observation, seen: Observation) -> Finding:
        start = (_START.layer, _START.layer) if before is None or before.point.path == INPUT else self._layers(before)
        end = self._layers(after)
        subject = "gives another result" if phase == "forward" else "passes another gradient back"
        tensor, which = f"{node_name(end[1])}.input", ""
        if end[1].path == OUTPUT:
            labels = list(self._tape.trace.outputs)
            which = labels[after.point.position] if len(labels) > 1 else ""
            tensor = f"output{which}"
        size = _size(seen, self._tape.values[seen.point])
        message = f"The code between {both(*start)} and {both(*end)}{which} {subject}{size}"
        finding = self._finding(
            phase, *end, tensor if phase == "forward" else f"{node_name(start[1])}.grad", message, seen.ratio
        )
        finding.node, finding.op = f"{node_name(start[1])} -> {node_name(end[1])}", "code between layers"
        return finding

    def _between(self, seen: Observation) -> Finding:
        source = self._source(seen)
        finding = self._stretch("forward", source, seen, seen)
        value, expected = self._tensors(seen)
        assert seen.value is not None and expected is not None
        if seen.point.path == OUTPUT and seen.value.shape != expected.shape:
            value = seen.value
        ends = (self._tape.calls[seen.point], seen.call)
        starts = (self._tape.calls[source.point], source.call) if source else ends
        ours, theirs = map(_enclosing, starts, ends)
        names = [name for name in differences(ours.settings, theirs.settings) if name != "training"]
        by_settings = describe_differences(ours.settings, theirs.settings, names)
        # A user's own attributes may share a name and mean other things, so there the numbers come first.
        if by_settings and ours.op and ours.op == theirs.op:
            finding.cause, finding.variant = by_settings, "settings"
        else:
            finding.cause = (
                formula_cause(value, expected, self._earlier(seen, expected))
                or simple_cause(seen.value if seen.error == math.inf else value, expected)
                or by_settings
                or self._tables()
            )
        self._name_skipped(finding, range(source.call.number if source else 0, seen.call.number))
        return finding

    def _source(self, seen: Observation) -> Observation | None:
        """The last layer that feeds this point. The last one that ran may belong to another branch."""
        before = [other for other in reversed(self._outputs) if other.call.number < seen.call.number]
        if len(before) > 1 and seen in self._outcome.forward[:_MOST_TRACED]:
            return next((other for other in before[:_EARLIER] if self._search.feeds(other, seen)), before[0])
        return before[0] if before else None

    def _name_skipped(self, finding: Finding, numbers: range) -> None:
        """The layers within this stretch that could not be compared on their own."""
        wiring = self._search.wiring
        skipped = [call.layer for call in self._replay.resized if wiring.skips_resized and call.number in numbers]
        if skipped:
            names = listed(list(dict.fromkeys(map(node_name, skipped))))
            finding.message += f". It includes {names}, whose input has another size on each side"
        layers = {layer.path: layer for layer in self._tape.side.model.layers}
        for theirs in skipped:
            ours = layers[wiring.links[theirs.path]].settings
            if cause := describe_differences(ours, theirs.settings, differences(ours, theirs.settings)):
                finding.cause = finding.cause or f"in {node_name(theirs)}, {cause}"

    def _earlier(self, seen: Observation, like: HostArray) -> dict[str, HostArray]:
        """The latest distinct tensors of this shape that the reference had by then."""
        ours = self._tape.calls[seen.point]
        found: dict[float, tuple[str, HostArray]] = {}
        for point, call in self._tape.calls.items():
            if call is ours or point.is_gradient:
                break
            value, shared = self._tape.value(point), self._replay.observations.get(point)
            if value.shape != like.shape:
                continue
            size = magnitude(value)
            if point.path == INPUT:
                found[size] = ("the input", value)
            elif shared is not None and point.is_output:
                again = f", call {point.occurrence + 1}" * bool(point.occurrence)
                found[size] = (f"the output of {node_name(shared.call.layer)}{again}", value)
            # An activation's input, or the tensor itself as another layer took it, would explain nothing.
            elif shared is not None and point.path in self._tape.linked and size != magnitude(like):
                found[size] = found.pop(size, (f"the input of {node_name(shared.call.layer)}", value))
        return dict(list(found.values())[: -_EARLIER - 1 : -1])

    def _tables(self) -> str | None:
        kept = sorted(self._search.pairing.kept)
        return f"perhaps the port's {listed(kept)}, which holds other values than the reference's" if kept else None

    def _gradient(self, seen: Observation) -> Finding:
        value, expected = self._tensors(seen)
        ours, theirs = self._layers(seen)
        if seen.is_inside or seen.point.path == OUTPUT:
            if seen.point.path == OUTPUT:
                ours = theirs = Layer(LOSS, "", "")
            message = (
                f"From the same upstream gradient, {both(ours, theirs)} passes another back{_size(seen, expected)}"
            )
            finding = self._finding("backward", ours, theirs, f"{node_name(theirs)}.input.grad", message, seen.ratio)
            self._label(finding, seen, Quantity("", True))
        else:
            number = -1 if seen.point.path == INPUT else seen.call.number
            later = [
                other
                for other in self._replay.observations.values()
                if other.call.number > number and not other.point.is_gradient
            ]
            finding = self._stretch("backward", seen, later[0] if later else seen, seen)
        finding.cause = finding.cause or _missing(value, expected) or simple_cause(value, expected)
        return finding

    def _of_weight(self, wrong: Mismatch, phase: Phase) -> Finding:
        pair, is_gradient = wrong.pair, phase == "backward"
        ours, theirs = (unit.layer for unit in pair.match)
        subject = f"the gradient of {pair.port}" if is_gradient else f"the new {pair.port}"
        message = f"In {both(ours, theirs)}, {subject} differs from the reference's"
        tensor = pair.port.weight.name + ".grad" * is_gradient
        finding = self._finding(phase, ours, theirs, tensor, message, wrong.ratio)
        # A projection may be a layer on one side, and a part of an attention layer on the other.
        if ours.op == theirs.op or pair.match[0].op != pair.match[1].op:
            ignored = ("eps", "batch_first", *(("momentum", "training") if is_gradient else ()))
            self._by_settings(finding, ours, theirs, ignored)
        if calls := [call for call in self._tape.trace.calls if call.layer is ours]:
            quantity, tensors = Quantity(pair.role, is_gradient), (wrong.value, wrong.expected)
            departures = layer_departures(self._tape, calls, theirs, quantity, tensors, wrong.allowance)
            label(finding, departures, self._models)
        if finding.cause is None and is_gradient:
            finding.cause = _missing(wrong.value, wrong.expected)
        finding.cause = finding.cause or simple_cause(wrong.value, wrong.expected)
        return finding


def _enclosing(one: Call, other: Call) -> Layer:
    """The layer whose code runs between two calls. A framework's own block counts from its edges."""
    for call in (other, one):
        if call.parent is not None and call.parent.layer.op:
            return call.parent.layer
    outer: list[Call] = []
    while one.parent is not None:
        one = one.parent
        outer.append(one)
    while other.parent is not None and other not in outer:
        other = other.parent
    return other.layer if other in outer or not outer else outer[-1].layer


def _missing(value: HostArray | None, expected: HostArray | None) -> str | None:
    for side, tensor in (("port", value), ("reference", expected)):
        if tensor is None or not tensor.any():
            return f"the gradient is missing in the {side}"
    return None


def _size(seen: Observation, expected: HostArray | None) -> str:
    scale = 0.0 if expected is None else magnitude(expected)
    return f" (relative difference {seen.error / scale:.2g})" if scale and math.isfinite(seen.error) else ""

"""Hands the forward and backward passes of a step to the comparison that also places a port's slips."""

import dataclasses
import functools
import math
import re
from dataclasses import dataclass

import numpy as np

from harness.compare import Mismatch, Quantity, Trace, maths_finding
from harness.compare.matching import by_rows
from harness.compare.placing import Origin, place
from harness.compare.sizes import relative
from harness.compare.trace import LOSS, Kind
from harness.results import Finding
from parity_recorder.events import Value
from parity_recorder.meeting.events import Pass

from .data import batches, main_batch, same_elements
from .rounding import Compared, distance
from .step import SIDES, Side, Step, in_libraries, line_of, matches_of, named
from .weights import layers_of, modules_of

NAMES = "reference", "other run"
_LOSS_FUNCTION = re.compile(r"loss|cross_entropy")


@dataclass
class Traced:
    """All the passes and ranks of one side, as one trace."""

    trace: Trace
    passes: list[tuple[Pass, int]]
    """Each with what has been added to the ids of its rank."""

    @property
    def losses(self) -> list[int]:
        return [each.loss_value + shift for each, shift in self.passes if each.loss_value is not None]

    def gradients(self, name: str) -> list[int]:
        return [each.gradient_values[name] + shift for each, shift in self.passes if name in each.gradient_values]


def traced(side: Side, factor: float = 1.0) -> Traced:
    """Its backward passes are scaled to those of the step's mean loss, times `factor`."""
    summary, precision = side.recording.summary, side.ranks[0].products
    layers = {layer.path: layer for layer in layers_of(modules_of(summary.models))}
    made = Traced(Trace(summary.framework, "float16" if precision == "tf32" else precision, layers=layers), [])
    root = layers[""].title if "" in layers else None
    for meeting, values in zip(side.ranks, side.recording.traces(side.index), strict=True):
        shift = max(made.trace.values, default=-1) + 1
        made.passes += [(each, shift) for each in meeting.passes]
        scale = factor / len(side.ranks) / (meeting.passes[0].scale if meeting.passes else 1)
        for value in values:
            value.id, value.inputs = value.id + shift, [number + shift for number in value.inputs]
            made.trace.take(_scaled(value, scale) if value.site.phase == "backward" and value.op else value)
    _mark_loss(made.trace, root)
    return made


def _scaled(value: Value, factor: float) -> Value:
    powers = 1, 1, factor, abs(factor), factor**2, factor * abs(factor)
    value.sums = [total * power for total, power in zip(value.sums, powers, strict=True)]
    value.rows = [rows * factor for rows in value.rows]
    value.shadow = None if value.shadow is None else value.shadow * factor
    return value


def _mark_loss(trace: Trace, root: str | None) -> None:
    """The loss is what follows the last layer with weights, outside the model or from its loss function on."""
    values, inside = trace.values, set[int]()
    weights = trace.weight_names()
    for value in values.values():
        value.inputs = [number for number in value.inputs if number in values]
    forward = [each for each in values.values() if each.site.phase == "forward"]
    readers = (
        each.id for each in forward if each.site.module and any(values[at].name in weights for at in each.inputs)
    )
    in_model = trace.ancestors(readers)
    for value in (each for each in forward if in_model and each.id not in in_model):
        is_function = _LOSS_FUNCTION.search(value.op) or "log_softmax" in value.op
        if not value.site.module or "Loss" in value.site.module_type or is_function or inside & set(value.inputs):
            inside.add(value.id)
    for value in values.values():
        module = LOSS if value.id in inside else "" if value.site.module == root else value.site.module
        value.site = dataclasses.replace(value.site, module=module)


class Passes:
    def __init__(self, step: Step, factors: tuple[float, float] = (1.0, 1.0)) -> None:
        """`factors` are what each side multiplies its gradients by, after its backward passes."""
        self._step, self._factors = step, factors
        self._mains = [main_batch(side.passes) for side in step.sides]

    @functools.cached_property
    def _sides(self) -> list[Traced]:
        return [traced(side, factor) for side, factor in zip(self._step.sides, self._factors, strict=True)]

    @property
    def _is_cut_alike(self) -> bool:
        ours, theirs = (main and [part.values.shape for part in main.parts] for main in self._mains)
        return ours == theirs

    def _shares(self, side: int) -> dict[int, float]:
        """Where the two pad otherwise: for each value, the share of its pass's tokens that are no padding."""
        ours, theirs = self._mains
        shares: dict[int, float] = {}
        if not ours or not theirs or len(ours.shapes | theirs.shapes) == 1:
            return shares
        for each, shift in self._sides[side].passes:
            if (main := main_batch([each])) and each.loss_value is not None:
                share = 1 - np.unique(main.elements, return_counts=True)[1].max() / main.elements.size
                ends = [number + shift for number in (each.loss_value, *each.gradient_values.values())]
                shares |= dict.fromkeys(self._sides[side].trace.ancestors(ends), max(0.9 * share, 1e-9))
        return shares

    def _placed(self, ends: list[list[int]], is_backward: bool) -> Origin:
        level = self._step.rounding.level
        match = by_rows(min(32 * level, 0.03) if level > 1e-9 else level, (self._shares(0), self._shares(1)))
        ours, theirs = (
            [at for at in own if at in side.trace.values] for own, side in zip(ends, self._sides, strict=True)
        )
        return place(self._sides[0].trace, self._sides[1].trace, (ours, theirs), is_backward, match)

    @functools.cached_property
    def _forward(self) -> Origin:
        return self._placed([side.losses for side in self._sides], False)

    def loss_gap(self) -> float | None:
        """Relative. It is zero within rounding, and None if a side's loss is not known."""
        losses = [side.loss for side in self._step.sides]
        if losses[0] is None or losses[1] is None:
            return None
        gaps = [
            abs(losses[1][1] * b - losses[0][1] * a) / (abs(losses[0][1] * a) or 1) for a, b in ((1, 1), self._factors)
        ]
        gap = min(gaps) if np.isfinite(gaps).all() else math.inf
        return 0.0 if gap <= (1e-12 if self._step.rounding.level < 1e-9 else 4 * self._step.rounding.level) else gap

    def forward_finding(self) -> Finding | None:
        if (gap := self.loss_gap()) == 0:
            return None
        origin = self._forward
        if gap is None and not (origin.reference.first and origin.other.first):
            return None
        finding = self._named(origin, "loss", "loss")
        firsts = [side.first for side in origin.sides if side.first]
        stage = "loss" if all(each.site.module == LOSS for each in firsts) else "forward pass"
        if stage == "loss" and (side := self._averaging_side()) is not None:
            finding.cause = f"{SIDES[side]} takes a mean of means, over parts of the batch with unequal token counts"
            finding.variant, finding.message = "mean_of_means", f"The maths differs in the loss: {finding.cause}."
        if gap:
            ours, theirs = (side.loss[1] for side in self._step.sides)  # type: ignore[index]
            digits = 6 if gap > 1e-4 else 11
            finding.message += f" In exact arithmetic the loss is {ours:.{digits}g} there and {theirs:.{digits}g} here."
        return self._staged(finding, origin, stage)

    def _averaging_side(self) -> int | None:
        """The side whose one backward pass begins at the plain mean of several losses, where the other has one."""
        parts = []
        for side in self._sides:
            values = (side.trace.values[number] for number in side.trace.ancestors(side.losses))
            parts.append([each.sums[2] for each in values if each.sums[0] == 1 and _LOSS_FUNCTION.search(each.op)])
        for at, own in enumerate(self._step.sides):
            is_cut = len(parts[at]) > len(own.passes) and len(parts[1 - at]) == 1
            if is_cut and own.loss is not None and math.isclose(own.loss[1], np.mean(parts[at]), rel_tol=1e-9):
                return at
        return None

    def backward_finding(self, wrong: list[Compared]) -> Finding:
        """Placed on the way to the gradient that is nearest to the loss."""
        matches = matches_of(wrong)
        sides = self._step.sides
        matches.sort(key=lambda match: -(sides[1].modules[match.name()].first_use or 0))
        what = f"the gradients of {named(matches)} differ by {relative(distance(wrong), 'their size')}"
        origin = self._placed([side.gradients(matches[0].name(at)) for at, side in enumerate(self._sides)], True)
        if not all(side.gradients(matches[0].name(at)) for at, side in enumerate(self._sides)):
            return self._step.finding("gradients", None, what, None, self._step.use_sites(matches[0]), matches)
        if origin.reference.first is None and origin.other.first is None:
            cause = "each backward pass gives the same, so a hook or the code before the step changes them"
            sites = self._step.update_sites(matches[0], lambda each: each.stepped_at)
            return self._step.finding("gradients", "changed_after_backward", what, cause, sites, matches)
        module = sides[1].modules[matches[0].name()]
        finding = self._named(origin, matches[0].name(), "gradient", module.path)
        finding.message += f" {what[0].upper()}{what[1:]}."
        finding.also = [match.name() for match in matches[1:]]
        return self._staged(finding, origin, "gradients")

    def _named(self, origin: Origin, name: str, kind: Kind, layer: str | None = None) -> Finding:
        for side in origin.sides:
            side.trace.quantities[name] = Quantity(kind, np.zeros(1), layer=layer)
        finding = maths_finding(origin, [Mismatch(name, kind, 1.0, math.inf)], self._step.number, NAMES)
        is_in_loss = all(side.first.site.module == LOSS for side in origin.sides if side.first)
        if (is_in_loss or not self._is_cut_alike) and finding.variant in ("shape", "table"):
            finding.message = finding.message.removesuffix(f": {finding.cause}.") + "."
            finding.cause = finding.variant = None
        return finding

    def _staged(self, finding: Finding, origin: Origin, stage: str) -> Finding:
        ours, theirs = (side.first.site if side.first else None for side in origin.sides)
        finding.message = f"step {self._step.number}, {stage}: {finding.message[0].lower()}{finding.message[1:]}"
        if "-packages/" in f"{finding.source} {finding.other_source}":
            finding.other_source, finding.source = line_of(ours), line_of(theirs)
            finding.message += in_libraries((ours, theirs))
        return finding

    def packing_finding(self) -> Finding | None:
        """The first document of a packed sequence sees no other, so it agrees even if the rest do not."""
        side = self._packed_side()
        if side is None or self.loss_gap() == 0:
            return None
        stretch = self._forward.sides[side]
        attention = next((each for each in stretch.values if "attention" in each.op or "softmax" in each.op), None)
        if attention is None or not self._agrees_at_first(side):
            return None
        cause = "documents that are packed into one sequence attend to one another"
        masks = [batches(each.passes).get("attention_mask") for each in self._step.sides]
        if (mask := masks[side]) and mask.elements.all() and mask.parts[0].values.ndim == 2:
            cause += ", and the all-ones `attention_mask` does not keep them apart"
        others = (
            each for each in self._forward.sides[1 - side].values if "attention" in each.op or "softmax" in each.op
        )
        sites = (attention.site, next((each.site for each in others), None))[:: -1 if side else 1]
        what = f"the attention in {attention.site.module or 'the model'} differs after a sequence's first tokens"
        finding = self._step.finding(
            "forward pass", "documents_attend", what, f"in {SIDES[side]}, {cause}", (sites[0], sites[1])
        )
        finding.node, finding.op = attention.site.module or "model", "attention"
        return finding

    def _packed_side(self) -> int | None:
        ours, theirs = self._mains
        if not ours or not theirs or ours.unit or theirs.unit:
            return None
        if ours.shapes != theirs.shapes:
            lengths = [max(max(shape, default=1) for shape in main.shapes) for main in (ours, theirs)]
            return int(lengths[1] >= lengths[0]) if len(ours.samples) != len(theirs.samples) else None
        inputs = [[given.values for each in side.passes for given in each.inputs] for side in self._step.sides]
        if not same_elements(ours, theirs) or not any(map(_restarts, (*inputs[0], *inputs[1]))):
            return None
        hidden = [sum(value.sums[1] for value in side.trace.values.values()) for side in self._sides]
        return int(hidden[1] <= hidden[0])

    def _agrees_at_first(self, side: int) -> bool:
        """Whether the first two positions are still the other side's after the attention."""
        reader = self._forward.sides[side].reader
        if not reader or not reader.rows:
            return False
        others = np.concatenate([rows for each in self._sides[1 - side].trace.values.values() for rows in each.rows])
        precision = max(1e-6, 32 * self._step.rounding.level)
        return all((np.abs(others - row).max(1) <= precision * np.abs(row).max()).any() for row in reader.rows[0][:2])


def _restarts(values: np.ndarray) -> bool:
    """Whether they are positions that begin again within a sequence, or the numbers of its documents."""
    if values.dtype.kind not in "iu" or values.shape[-1] < 3:
        return False
    steps = np.diff(values.astype(np.int64))
    are_positions = ((steps == 1) | (values[..., 1:] == 0)).all() and (steps < 0).any()
    return bool(are_positions or (np.isin(steps, (0, 1)).all() and steps.any() and not steps.all()))

"""Steps both optimizers with the same gradients, and compares the changes that they make."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness import ops
from harness.adapter.models import Optimizer, Settings, Stepped, Watch
from harness.compare.findings import NAMES
from harness.compare.maths import distance, norm
from harness.compare.pairing import Pair
from harness.compare.relations import factor_between, simple_cause
from harness.compare.settings import describe_differences, differences
from harness.compare.sizes import relative
from harness.errors import InputError
from harness.known.matching import Use
from harness.ops.arrays import HostArray
from harness.ops.dtypes import FLOAT32, FLOAT64
from harness.results import Finding, Remark

from .kernels import recording_orders
from .passes import Side
from .recorded import fitting_variants
from .runs import Runs
from .structure import comparable
from .weights import Weights, rounded
from .wording import both, node_name

_SAMPLE = 1024
"""The elements of each weight whose history is kept, so that the catalogue's rules can follow them."""
_SUBTLE = ("eps", "betas", "weight_decay")
"""Settings whose effect on a few steps can be smaller than that of a hyperparameter's rounding."""
_ROUNDINGS = 8
_NOTABLE, _MOSTLY = 0.01, 0.25
"""Shares of the updates that are lost to rounding."""


@dataclass(frozen=True)
class _Met:
    """Some elements of one weight, as an optimizer met them."""

    weight: HostArray
    gradient: HostArray
    settings: Settings


class Updates:
    def __init__(self, runs: Runs, given: tuple[object, object]) -> None:
        self._sides = runs.sides
        self._optimizers = [_optimizer(*each) for each in zip(runs.sides, given, runs.weights, strict=True)]
        self._history: dict[str, list[_Met]] = {}
        self.weights: Weights = {}
        """The reference's, after the last step."""
        self.remarks: dict[str, Remark] = {}
        self.other_settings: list[str] = []
        """Those that differ, and have not changed an update yet."""

    def step(self, runs: Runs, gradients: Weights, reached: Collection[str]) -> list[Finding]:
        """`gradients` are the reference's real ones, and `reached` the port's weights that got one.

        An optimizer skips a weight without a gradient, and decays one whose gradient is zero.
        """
        lacking = {pair.reference.weight.name for pair in comparable(runs.pairing) if pair.port.weight.name in reached}
        lacking -= gradients.keys()
        gradients |= {name: np.zeros_like(runs.weights[0][name]) for name in lacking}
        pairs = [pair for pair in comparable(runs.pairing) if pair.reference.weight.name in gradients]
        for pair in pairs:
            name, dtypes = pair.reference.weight.name, {pair.reference.weight.dtype, pair.port.weight.dtype}
            gradients[name] = rounded(gradients[name], dtypes) if len(dtypes) > 1 else gradients[name]
        weights = runs.sides[1].model.weights
        blanks = {name: np.broadcast_to(0.0, each.shape) for name, each in weights.items() if each.trainable}
        settings = [self._settings(pair) for pair in pairs]
        gaps: dict[str, str] = {}
        given = [{name: each for name, each in gradients.items() if name not in lacking}]
        given += [
            {
                name: each
                for name, each in runs.pairing.convert(gradients, blanks).items()
                if name in reached or each.any()
            }
        ]
        stepped = [self._stepped(side, each, gaps) for side, each in enumerate(given)]
        self.weights = {name: self._optimizers[0].read(name) for name in given[0]}
        shadows = [
            {name: each.change.shadow for name, each in own.items() if each.change.shadow is not None}
            for own in stepped
        ]
        clipping, findings = _clipping(gradients, stepped, pairs), []
        for pair, (ours, theirs) in zip(pairs, settings, strict=True):
            before = pair.of_reference(runs.weights[0])
            changes = pair.taken(shadows[0], shadows[1])
            value, expected = (np.zeros(before.shape) if each is None else each for each in changes)
            history = self._history.setdefault(str(pair.reference), [])
            history.append(_Met(_sample(before), _sample(pair.of_reference(gradients)), ours or {}))
            unit = FLOAT32.unit if gaps else FLOAT64.unit
            share = _hyperparameter_rounding(ours, theirs)
            if all(side.model.has_shadow for side in self._sides):
                share = 1e-12 if clipping or differences(ours or {}, theirs or {}) else FLOAT32.unit
            allowance = _ROUNDINGS * (6 * unit * norm(before) + share * norm(expected))
            if (error := distance(value, expected)) > allowance:
                skipped = [name for name, each in zip(NAMES[::-1], changes, strict=True) if each is None]
                idle = skipped and f"the {skipped[0]} gives it no gradient, and the other side a gradient of zeros"
                finding = self._finding(runs.step, pair, idle or clipping or self._cause(ours, theirs))
                finding.ratio = error / allowance if np.isfinite(error / (allowance or np.nan)) else None
                slack = allowance * (len(history[-1].weight) / value.size) ** 0.5
                entry = (
                    None
                    if finding.cause
                    else self._variant(finding, history, (_sample(expected), _sample(value)), slack)
                )
                shown = simple_cause(value, expected, NAMES)
                findings.append((finding, shown and shown.text, error / (norm(expected) or 1.0), entry))
            elif ours and theirs and (names := [name for name in differences(ours, theirs) if name != "type"]):
                self.other_settings.append(f"{describe_differences(ours, theirs, names)} (optimizer)")
        return [*_grouped(findings, self._sides), *self._lost(runs.step, stepped)]

    def _stepped(self, side: int, gradients: Weights, gaps: dict[str, str]) -> dict[str, Stepped]:
        optimizer = self._optimizers[side]
        try:
            return optimizer.step(gradients, Watch(recording_orders(), lambda *_: None, gaps.__setitem__))
        except Exception as error:
            raise InputError(f"{optimizer.title}.step() raised {type(error).__name__}: {error}") from error

    def _settings(self, pair: Pair) -> tuple[Settings | None, Settings | None]:
        reference, port = self._optimizers
        return reference.settings(pair.reference.weight.name), port.settings(pair.port.weight.name)

    def _finding(self, step: int, pair: Pair, cause: str | None) -> Finding:
        layers = pair.match[0].layer, pair.match[1].layer
        return Finding(
            step=step,
            node=node_name(layers[1]),
            op=self._optimizers[1].title.lower(),
            phase="update",
            tensor=pair.port.weight.name,
            message=f"From the same gradient, the optimizer changes {pair.port} of {both(*layers)} otherwise",
            cause=cause,
            check="maths",
        )

    def _cause(self, ours: Settings | None, theirs: Settings | None) -> str | None:
        if ours is None or theirs is None:
            lacking = "reference" if ours is None else "port"
            return None if ours is theirs else f"the {lacking}'s optimizer was not given this weight"
        names = differences(ours, theirs)
        causes = [describe_differences(ours, theirs, [name for name in names if name != "type"])]
        if "type" in names:
            titles = [optimizer.title for optimizer in self._optimizers]
            is_decay = {ours["type"], theirs["type"]} == {"adam", "adamw"}
            decay = ", and AdamW's weight decay is decoupled from the gradient" if is_decay else ""
            causes.insert(0, f"the reference uses {titles[0]} and the port {titles[1]}{decay}")
        return "; ".join(filter(None, causes)) or None

    def _variant(
        self, finding: Finding, history: list[_Met], changes: tuple[HostArray, HostArray], allowance: float
    ) -> tuple[int, object] | None:
        """Names the catalogue's variant that one side computes. Gives that side and its entry, if it is recorded."""
        settings = history[-1].settings

        def compute(rule: ops.Rule) -> HostArray:
            state = {name: np.full_like(changes[0], fill) for name, fill in rule.initial_state().items()}
            for count, step in enumerate(history, 1):
                change, state = rule.update(step.weight, step.gradient, state, count, step.settings["lr"])
            return -np.asarray(change)

        kind = ops.RULES.get(settings.get("type", ""))
        if kind is None or (rule := kind.from_settings(settings)) is None:
            return None
        for side in (side for side in (1, 0) if distance(compute(rule), changes[1 - side]) <= allowance):
            for variant in fitting_variants(rule, compute, changes[side], allowance):
                finding.cause, finding.variant = f"in the {NAMES[side]}, {variant.cause}", variant.key
                own = self._sides[side]
                if entry := own.record.entry(own.model, "update", Use(rule.name, rule.arguments), variant.key):
                    return side, entry
        return None

    def _lost(self, step: int, stepped: list[dict[str, Stepped]]) -> Iterator[Finding]:
        """A weight in half precision does not move by less than half of its last place."""
        shares = []
        for own in stepped:
            changes = [each.change for each in own.values() if not each.has_master]
            due = sum(np.count_nonzero(each.change.shadow) for each in own.values() if each.change.shadow is not None)
            shares.append(
                sum(np.count_nonzero((each.shadow != 0) & (each.real == 0)) for each in changes) / max(due, 1)
            )
        for side, share in enumerate(shares):
            dtypes = sorted({each.dtype for each in self._sides[side].model.weights.values() if each.trainable})
            cause = f"{share:.0%} of the {NAMES[side]}'s updates are lost to rounding in {' and '.join(dtypes)}"
            if share > _MOSTLY and share > shares[1 - side] + _MOSTLY:
                message = (
                    f"The maths is the same, but {cause}: those weights should move, and do not."
                    f" The {NAMES[1 - side]} loses {shares[1 - side]:.0%}. Keep float32 master weights."
                )
                op = self._optimizers[side].title.lower()
                finding = Finding(step=step, node="optimizer", op=op, phase="update", tensor="updates", cause=cause)
                finding.variant, finding.message, finding.check = "lost_update", message, "precision"
                yield finding
            elif share > _NOTABLE and any("16" in name for name in dtypes):
                self.remarks.setdefault(NAMES[side], Remark(kind="lost_update", message=f"{cause}.", size=share))


def _optimizer(side: Side, given: object, weights: Weights) -> Optimizer:
    try:
        return side.model.optimizer(given, weights)
    except Exception as error:
        raise InputError(f"cannot make the {side.name}'s optimizer from its model: {error}") from error


def _clipping(gradients: Weights, stepped: list[dict[str, Stepped]], pairs: list[Pair]) -> str | None:
    """A step that clips leaves the gradients smaller than it was given them."""
    left = [{name: each.gradient for name, each in own.items() if each.gradient is not None} for own in stepped]
    for pair in pairs:
        given = pair.of_reference(gradients)
        theirs, ours = (given if each is None else each for each in pair.taken(*left))
        # Up to the epsilon that one adds to the norm, and the other does not.
        if distance(ours, theirs) > 1e-4 * norm(ours):
            said = [_clipped(each, given) for each in (ours, theirs)]
            return f"the clipping differs: the reference {said[0]}, and the port {said[1]}"
    return None


def _clipped(left: HostArray, given: HostArray) -> str:
    if distance(left, given) <= 1e-6 * norm(given):
        return "does not clip this gradient"
    factor = factor_between(left, given)
    return f"scales the gradient by {factor:.4g}" if factor else f"clips its elements at {np.abs(left).max():.4g}"


def _grouped(findings: list[tuple[Finding, str | None, float, Any]], sides: tuple[Side, Side]) -> Iterator[Finding]:
    """One finding a cause. What the numbers show stands in for a cause that was not found."""
    groups: dict[str | None, list[tuple[Finding, str | None, float, Any]]] = {}
    for each in findings:
        groups.setdefault(each[0].cause, []).append(each)
    for (first, shown, _, recorded), *others in groups.values():
        size = max(each[2] for each in groups[first.cause])
        first.also, first.cause = [other[0].tensor for other in others], first.cause or shown
        first.node = "optimizer" if any(other[0].node != first.node for other in others) else first.node
        first.message += (
            f"{': ' + first.cause if first.cause else ''}. The updates differ by up to {relative(size, 'their size')}."
        )
        yield sides[recorded[0]].record.label(first, recorded[1], sides[recorded[0]].model) if recorded else first


def _sample(values: HostArray) -> HostArray:
    return values.flat[:: max(values.size // _SAMPLE, 1)].astype(np.float64)


def _hyperparameter_rounding(ours: Settings | None, theirs: Settings | None) -> float:
    """The relative error of a change, if the rates and decays are kept in float32."""
    ours, theirs = ours or {}, theirs or {}
    names = differences(ours, theirs)
    if set(names) & set(_SUBTLE) or ("type" in names and ours.get("weight_decay")):
        return FLOAT32.unit
    decays = [*ours.get("betas", ()), *(ours.get(name, 0.0) for name in ("momentum", "alpha", "rho"))]
    stored = sum(abs(float(np.float32(decay)) - decay) / (1 - decay) for decay in decays if 0 < decay < 1)
    return float(16 * FLOAT32.unit + stored)

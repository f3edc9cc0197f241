"""Step both optimizers from the same weights and gradients, and compare the changes that they make."""

from collections.abc import Iterator, Mapping

import numpy as np

from harness.adapter.models import Model, Optimizer, Settings
from harness.compare.pairing import Pair
from harness.compare.settings import describe_differences, differences
from harness.errors import InputError
from harness.ops.arrays import HostArray
from harness.results import Finding

from .causes import simple_cause
from .labels import label
from .measure import UNIT, distance, magnitude
from .mismatches import Mismatch, comparable
from .search import Search
from .tape import SAFETY
from .variants import Stepped, rule_departures
from .wording import both, node_name

_SAMPLE = 1024
"""The elements of each weight whose history is kept, so that the catalogue's rules can follow them."""
_SUBTLE = ("eps", "betas", "weight_decay")
"""Settings whose effect on a few steps can be smaller than that of a hyperparameter's rounding."""


class Updates:
    def __init__(self, reference: Optimizer, port: Optimizer) -> None:
        self._optimizers = reference, port
        self._history: dict[str, list[Stepped]] = {}
        self.weights: dict[str, HostArray] = {}
        """The reference's, after the last step."""

    def step(self, step: int, search: Search) -> list[Finding]:
        tape, pairing = search.tape, search.pairing
        models = tape.side.model, search.port.model
        pairs = [pair for pair in comparable(pairing) if pair.reference.weight.name in tape.trace.gradients]
        settings = [self._settings(pair) for pair in pairs]
        blanks = {name: np.zeros(weight.shape) for name, weight in models[1].weights.items() if weight.trainable}
        self.weights = _stepped(models[0], self._optimizers[0], tape.weights, tape.trace.gradients)
        after = _stepped(models[1], self._optimizers[1], search.weights, pairing.convert(tape.trace.gradients, blanks))
        findings = []
        for pair, (ours, theirs) in zip(pairs, settings, strict=True):
            before = pair.of_reference(tape.weights).astype(np.float64)
            value, expected = pair.of_port(after) - before, pair.of_reference(self.weights) - before
            history = self._history.setdefault(str(pair.reference), [])
            history.append(Stepped(_sample(before), _sample(pair.of_reference(tape.trace.gradients)), ours or {}))
            rounding = 3 * max(float(np.finfo(model.dtype).eps) for model in models) * magnitude(before)
            allowance = SAFETY * (rounding + _hyperparameter_rounding(ours, theirs) * magnitude(expected))
            wrong = Mismatch(pair, value, expected, allowance)
            if wrong.ratio > 1:
                finding = self._finding(step, wrong, ours, theirs)
                if ours and theirs and distance(_sample(value), _sample(expected)) > allowance:
                    label(finding, rule_departures(history, _sample(value), _sample(expected), allowance), models)
                findings.append((finding, simple_cause(value, expected)))
        return list(_grouped(findings))

    def _settings(self, pair: Pair) -> tuple[Settings | None, Settings | None]:
        reference, port = self._optimizers
        return reference.settings(pair.reference.weight.name), port.settings(pair.port.weight.name)

    def _finding(self, step: int, wrong: Mismatch, ours: Settings | None, theirs: Settings | None) -> Finding:
        layers = wrong.pair.match[0].layer, wrong.pair.match[1].layer
        return Finding(
            step=step,
            node=node_name(layers[1]),
            op=(ours or theirs or {}).get("type", "optimizer"),
            phase="update",
            tensor=wrong.pair.port.weight.name,
            message=f"From the same gradient, the optimizer changes {wrong.pair.port} of {both(*layers)} otherwise",
            cause=self._cause(ours, theirs),
            ratio=wrong.ratio if np.isfinite(wrong.ratio) else None,
        )

    def _cause(self, ours: Settings | None, theirs: Settings | None) -> str | None:
        if ours is None or theirs is None:
            return f"the {'reference' if ours is None else 'port'}'s optimizer was not given this weight"
        names = differences(ours, theirs)
        causes = [describe_differences(ours, theirs, [name for name in names if name != "type"])]
        if "type" in names:
            titles = [optimizer.title for optimizer in self._optimizers]
            is_decay = {ours["type"], theirs["type"]} == {"adam", "adamw"}
            decay = ", and AdamW's weight decay is decoupled from the gradient" if is_decay else ""
            causes.insert(0, f"the reference uses {titles[0]} and the port {titles[1]}{decay}")
        if not names and ours.get("clip") != theirs.get("clip"):
            clips = [settings.get("clip", "no clip of its own") for settings in (ours, theirs)]
            causes.append(f"the reference's optimizer has {clips[0]} and the port's {clips[1]}")
        return "; ".join(filter(None, causes)) or None


def _stepped(
    model: Model, optimizer: Optimizer, weights: Mapping[str, HostArray], gradients: Mapping[str, HostArray]
) -> dict[str, HostArray]:
    for name, value in weights.items():
        model.write(name, value)
    model.set_gradients(gradients)
    with model.running(None, None):
        try:
            optimizer.step()
        except Exception as error:
            raise InputError(f"{optimizer.title}.step() raised {type(error).__name__}: {error}") from error
    return {name: model.read(name) for name in gradients}


def _grouped(findings: list[tuple[Finding, str | None]]) -> Iterator[Finding]:
    """One finding a cause. Each comes with what its numbers show, which stands in for a cause not found."""
    groups: dict[str | None, list[Finding]] = {}
    for finding, shown in findings:
        groups.setdefault(finding.cause, []).append(finding)
        finding.cause = finding.cause or shown
    for first, *others in groups.values():
        first.also = [other.tensor for other in others]
        if any(other.node != first.node for other in others):
            first.node = "optimizer"
        yield first


def _sample(values: HostArray) -> HostArray:
    return values.flat[:: max(values.size // _SAMPLE, 1)].astype(np.float64)


def _hyperparameter_rounding(ours: Settings | None, theirs: Settings | None) -> float:
    """The relative error of a change, if the rates and decays are kept in float32."""
    ours, theirs = ours or {}, theirs or {}
    names = differences(ours, theirs)
    if set(names) & set(_SUBTLE) or ("type" in names and ours.get("weight_decay")):
        return UNIT
    decays = [*ours.get("betas", ()), *(ours.get(name, 0.0) for name in ("momentum", "alpha", "rho"))]
    return 16 * UNIT + sum(abs(float(np.float32(decay)) - decay) / (1 - decay) for decay in decays if 0 < decay < 1)

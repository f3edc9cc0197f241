"""Step both optimizers from the same weights and gradients, and compare the changes that they make."""

from collections.abc import Iterator

import numpy as np

from harness.errors import InputError
from harness.results import Finding

from .causes import simple_cause
from .framework import Array, Optimizer, Settings
from .labels import label
from .measure import UNIT, distance, magnitude
from .mismatches import Mismatch, comparable
from .pairing import Pair
from .search import Search
from .settings import describe_differences, differences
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
        self.weights: dict[str, Array] = {}
        """The reference's, after the last step."""

    def step(self, step: int, search: Search) -> list[Finding]:
        tape, pairing = search.tape, search.pairing
        models = tape.side.model, search.port.model
        trainable = {name: weight for name, weight in models[1].weights.items() if weight.trainable}
        blanks = {name: np.zeros(weight.shape) for name, weight in trainable.items()}
        gradients = tape.trace.gradients, pairing.convert(tape.trace.gradients, blanks)
        pairs = [pair for pair in comparable(pairing) if pair.reference.weight.name in gradients[0]]
        settings = [self._settings(pair) for pair in pairs]
        after = []
        for model, optimizer, weights, given in zip(
            models, self._optimizers, (tape.weights, search.weights), gradients, strict=True
        ):
            for name, value in weights.items():
                model.write(name, value)
            model.set_gradients(given)
            with model.running(None, None):
                try:
                    optimizer.step()
                except Exception as error:
                    raise InputError(f"{optimizer.title}.step() raised {type(error).__name__}: {error}") from error
            after.append({name: model.read(name) for name in given})
        self.weights = after[0]
        findings = []
        for pair, (ours, theirs) in zip(pairs, settings, strict=True):
            before, gradient = pair.taken(tape.weights, {})[1], pair.taken(gradients[0], {})[1]
            value, expected = pair.taken(*after)
            assert before is not None and gradient is not None and value is not None and expected is not None
            before = before.astype(np.float64)
            history = self._history.setdefault(str(pair.reference), [])
            history.append(Stepped(_sample(before), _sample(gradient), ours or {}))
            rounding = 3 * np.finfo(models[0].dtype).eps * magnitude(before)
            allowance = SAFETY * (rounding + _hyperparameter_rounding(ours, theirs) * distance(expected, before))
            wrong = Mismatch(pair, value - before, expected - before, allowance)
            if wrong.ratio > 1:
                finding = self._finding(step, wrong, ours, theirs)
                if ours is not None and theirs is not None:
                    changes = _sample(value - before), _sample(expected - before)
                    if distance(*changes) > allowance:
                        label(finding, rule_departures(history, *changes, allowance), models)
                finding.cause = finding.cause or simple_cause(wrong.value, wrong.expected)
                findings.append(finding)
        return list(self._grouped(findings))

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
            ratio=min(wrong.ratio, np.finfo(np.float64).max),
        )

    def _cause(self, ours: Settings | None, theirs: Settings | None) -> str | None:
        if ours is None or theirs is None:
            return f"the {'reference' if ours is None else 'port'}'s optimizer was not given this weight"
        names = differences(ours, theirs)
        causes = [describe_differences(ours, theirs, [name for name in names if name != "type"])]
        if "type" in names:
            titles = [optimizer.title for optimizer in self._optimizers]
            is_decay = {ours["type"], theirs["type"]} == {"adam", "adamw"}
            causes.insert(
                0,
                f"the reference uses {titles[0]} and the port {titles[1]}"
                + is_decay * ", and AdamW's weight decay is decoupled from the gradient",
            )
        if not names and ours.get("clip") != theirs.get("clip"):
            causes.append(
                f"only the {'reference' if 'clip' in ours else 'port'}'s optimizer has {ours.get('clip') or theirs['clip']}"
            )
        return "; ".join(filter(None, causes)) or None

    def _grouped(self, findings: list[Finding]) -> Iterator[Finding]:
        """One finding a cause. One that spans several layers belongs to the optimizer."""
        groups: dict[str | None, list[Finding]] = {}
        for finding in findings:
            is_numeric = finding.cause is not None and finding.cause.startswith("the port's values")
            groups.setdefault(None if is_numeric else finding.cause, []).append(finding)
        for first, *others in groups.values():
            first.also = [other.tensor for other in others]
            if any(other.node != first.node for other in others):
                first.node = "optimizer"
            yield first


def _sample(values: Array) -> Array:
    return values.flat[:: max(values.size // _SAMPLE, 1)].astype(np.float64)


def _hyperparameter_rounding(ours: Settings | None, theirs: Settings | None) -> float:
    """The relative error of a change, if the rates and decays are kept in float32."""
    ours, theirs = ours or {}, theirs or {}
    names = differences(ours, theirs)
    if set(names) & set(_SUBTLE) or ("type" in names and ours.get("weight_decay")):
        return UNIT
    decays = [*ours.get("betas", ()), *(ours.get(name, 0.0) for name in ("momentum", "alpha", "rho"))]
    return 16 * UNIT + sum(abs(float(np.float32(decay)) - decay) / (1 - decay) for decay in decays if 0 < decay < 1)

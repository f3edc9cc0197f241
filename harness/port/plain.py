"""Watching changes a run, so each side also runs with nothing attached. That must stay as near to its shadow."""

import math
from collections.abc import Iterator
from dataclasses import replace

from harness.compare.findings import PHASES, node_name
from harness.compare.maths import distance, norm
from harness.compare.relations import simple_cause
from harness.ops.dtypes import FLOATS
from harness.results import Finding
from harness.support.text import listed

from .outcomes import Outcome
from .passes import How, still_random
from .runs import Runs
from .weights import jittered

Key = tuple[str, str]
_RATIO = 4.0
"""Room for another order of summation."""
_FEW = 16


def errors(plain: Outcome, watched: Outcome, with_inputs: bool) -> dict[Key, float]:
    """Of each result of a plain run, from the watched run's shadow."""
    real, found = plain.everything, {}
    for key, seen in watched.everything.items():
        is_input = key[0] == "gradient" and key[1].startswith(("inputs[", "keywords["))
        if key in real or (key[0] == "gradient" and plain.ran_backward and (with_inputs or not is_input)):
            found[key] = distance(real[key].real if key in real else None, seen.shadow)
    return found | {key: distance(seen.real, None) for key, seen in real.items() if key not in watched.everything}


def shaken_errors(runs: Runs, side: int, how: How, watched: Outcome) -> dict[Key, float]:
    """How far a few more roundings move each result. That is far where an input lies next to a kink."""
    dtype, worst = FLOATS[runs.dtype(side, watched)], dict[Key, float]()
    for seed, sign in ((0, 1), (0, -1), (1, 1), (1, -1)):
        size, shaken = sign * dtype.unit * (1 if dtype.is_half else 16), replace(runs)
        trained = {name for name, weight in runs.sides[side].model.weights.items() if not weight.is_buffer}
        weights = {
            name: jittered(each, size, seed) if name in trained else each for name, each in runs.weights[side].items()
        }
        batch = runs.batches[side].mapped(lambda _, given: replace(given, values=jittered(given.values, size, seed)))  # noqa: B023
        shaken.weights, shaken.batches = (weights, weights), (batch, batch)
        # A watched run is eager, so that a compiler's fault does not count as rounding.
        outcome = shaken.one(side, replace(how, judges=False, keeps_real=True))
        for key, seen in outcome.everything.items() if outcome.error is None else ():
            if key in watched.everything and math.isfinite(
                error := distance(seen.real, watched.everything[key].shadow)
            ):
                worst[key] = max(worst.get(key, 0.0), error)
    return worst


class PlainRun:
    def __init__(self, runs: Runs, side: int, watched: Outcome, how: How, plain_how: How) -> None:
        self._runs, self._side, self._name = runs, side, runs.sides[side].name
        self._how = how
        if watched.changed_choices or watched.draws.replaced:
            self._how = replace(how, follows=False, judges=False, keeps_real=False)
            watched = runs.one(side, self._how)
        self._watched, self._plain_how = watched, plain_how
        self.plain = runs.one(side, plain_how)
        self.lacks_backward = self._lacks_backward()
        self.has_same_bits = False
        self.wrong = [] if self.plain.error else self._wrong()

    def _lacks_backward(self) -> bool:
        model = self._runs.sides[self._side].model
        is_static_eval = model.is_compiled and not model.has_shadow and not model.layers[0].settings.get("training")
        if is_static_eval and self._plain_how.with_gradients and not self.plain.gradients:
            self.plain.ran_backward = False
            return bool(self._watched.gradients)
        self.plain.ran_backward = self._plain_how.with_gradients and self._plain_how.backward
        return False

    def _wrong(self) -> list[Key]:
        watched, unit = self._watched, FLOATS[self._runs.dtype(self._side, self._watched)].unit
        found, seen = errors(self.plain, watched, self._plain_how.input_gradients != "marked"), watched.everything
        if watched.loss:
            found = {key: error for key, error in found.items() if key[0] != "output"}

        self.has_same_bits = all(key in seen and error == seen[key].error for key, error in found.items())

        def allowance(key: Key) -> float:
            own = seen.get(key)
            if own is None or own.array.dtype.kind not in "fc":
                return 0.0
            return _RATIO * max(own.error, unit * norm(own.shadow)) * (_RATIO if own.array.size < _FEW else 1)

        wrong = [
            key
            for key, error in found.items()
            if error > (seen[key].error if key in seen else 0) and error > allowance(key)
        ]
        if wrong:
            again = self._runs.one(self._side, replace(self._plain_how, backward=False))
            if any(
                distance(each.real, again.outputs[label].real) > 16 * unit * norm(each.real)
                for label, each in self.plain.outputs.items()
                if label in again.outputs
            ):
                raise still_random(self._runs.sides[self._side])
            shaken = shaken_errors(self._runs, self._side, self._how, watched)
            wrong = [key for key in wrong if found[key] > 2 * shaken.get(key, 0.0)]
        self._errors = found
        return wrong

    def findings(self) -> Iterator[Finding]:
        runs, plain = self._runs, self.plain
        is_compiled = runs.sides[self._side].model.is_compiled
        subject = f"The {self._name}'s compiled form" if is_compiled else f"With nothing attached, the {self._name}"
        finding = Finding(step=runs.step, node="model", op="model", phase="forward", tensor="output", check="plain")
        if plain.error is not None:
            finding.phase = "backward" if plain.finished_forward else "forward"
            finding.cause = plain.error_text
            finding.message = f"{subject} raises {finding.cause}"
            yield finding
        elif self.wrong:
            # Of the gradients, the one that is nearest to the loss.
            kind = self.wrong[0][0]
            same = [name for each, name in self.wrong if each == kind]
            weights = runs.sides[self._side].model.weights
            name = (
                next((each for each in reversed(same) if each in weights), same[0]) if kind == "gradient" else same[0]
            )
            real, watched = (each.everything.get((kind, name)) for each in (plain, self._watched))
            finding.phase = PHASES.get(kind, "forward")
            finding.tensor = {"output": f"output{name}", "loss": "loss", "gradient": f"{name}.grad"}.get(kind, name)
            finding.node = (
                node_name(name.rpartition(".")[0]) if name in weights else "input" if kind == "gradient" else kind
            )
            cause = simple_cause(
                real.real if real else None, watched.shadow if watched else None, ("eager form", "plain run")
            )
            finding.cause = cause.text if cause else None if real else "the gradient is missing"
            size = self._errors[kind, name] / ((norm(watched.shadow) if watched else 0.0) or 1.0)
            watched_form = "its eager form" if is_compiled else "when it is watched"
            finding.message = f"{subject} gives another {finding.tensor} than {watched_form}"
            finding.message += f": {finding.cause}." if finding.cause else "."
            finding.message += f" It is {size:.2g} from the exact maths, relative to its size."
            if right := [
                each
                for each in weights
                if ("gradient", each) in self._errors and each not in same and kind == "gradient"
            ]:
                finding.message += f" The gradients of {listed(right[::-1])} agree."
            yield finding

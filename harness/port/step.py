"""Asks the three questions of one step: is the maths the same, is a kernel wrong, and does a side lose precision?"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from harness.compare import precision_finding
from harness.compare.findings import NAMES
from harness.compare.precision import Shortfall, shortfalls
from harness.errors import InputError, UnsupportedError
from harness.results import Finding
from harness.support.text import listed

from .counters import counter_findings
from .faults import KernelFaults
from .maths import Maths
from .passes import How, Keeping
from .plain import PlainRun, shaken_errors
from .runs import Outcomes, Runs, Traces
from .slips import ROOM


class Step:
    def __init__(
        self, runs: Runs, how: How, note: Callable[[str], None], faults: KernelFaults, stored: str = "float32"
    ) -> None:
        self.runs, self.how, self._note, self._faults, self._stored = runs, how, note, faults, stored
        self._has_loss = runs.sides[0].loss is not None
        outcomes = self._watched()
        self.maths = Maths(runs, self.how, outcomes, note, faults, stored)
        self.plain_runs: list[How] = []

    @property
    def outcomes(self) -> Outcomes:
        return self.maths.outcomes

    def _watched(self) -> Outcomes:
        outcomes = self.runs.both(self.how)
        while any(each.error for each in outcomes) and self.how.input_gradients != "marked":
            # Code such as `x.numpy()` refuses an input that needs a gradient.
            has_more = self.how.input_gradients == "all" and any(len(each.inputs) > 1 for each in outcomes)
            self.how = replace(self.how, input_gradients="first" if has_more else "marked")
            outcomes = self.runs.both(self.how)
        ours = outcomes[0]
        if not ours.finished_forward or (ours.error and self.how.keeps_real):
            raise InputError(f"the reference cannot run on these inputs: {ours.error_text}") from ours.error
        if not ours.outputs:
            raise InputError("the reference returns no tensor")
        if all(
            each.array.dtype.kind == "f" and np.isnan(each.array).all()
            for each in [ours.loss] * bool(ours.loss) or ours.outputs.values()
            if each
        ):
            raise InputError("the reference gives only NaN on these inputs, so there is nothing to compare")
        if ours.error:
            self._note(f"gradients were not compared: the reference's backward pass raises {ours.error_text}")
            self.how = replace(self.how, backward=False)
            outcomes = self.runs.both(self.how)
        for side, outcome in zip(self.runs.sides, outcomes, strict=True):
            if kinds := outcome.draws.kinds("other"):
                raise UnsupportedError(
                    f"the {side.name} draws from {listed(kinds)}, which cannot be shared; pass its noise as an input"
                )
        return outcomes

    def findings(self) -> list[Finding]:
        found = self.maths.findings()
        self.runs = self.maths.runs
        if any(each.known is None for each in found) or self.outcomes[1].error:
            return found
        if counters := list(counter_findings(self.runs, self.outcomes, self._note)):
            return found + counters
        self._note_what_is_not_finite()
        return found + (list(self._precision()) or list(self._plain()))

    def _note_what_is_not_finite(self) -> None:
        """NaN agrees with NaN, which says nothing of the maths behind it."""
        ours, theirs = self.runs.traces(self.outcomes)
        arrays = {name: each.shadow for name, each in ours.quantities.items() if each.shadow is not None}
        spoiled = [name for name, array in arrays.items() if np.isnan(array.sum()) and np.isnan(arrays[name]).any()]
        gradients = [name for name in arrays if ours.quantities[name].kind == "gradient"]
        if gradients and set(spoiled).issuperset(gradients):
            raise InputError(
                "every gradient of the reference holds NaN on these inputs, so there is nothing to compare"
            )
        if spoiled:
            self._note(f"not compared where both sides give NaN: {listed(spoiled)}")
        if lost := [name for name in arrays if ours.quantities[name].error == theirs.quantities[name].error == np.inf]:
            self._note(f"on both sides an overflow spoils {listed(lost)}, whose exact maths is finite")

    def _precision(self) -> Iterator[Finding]:
        traces = self.runs.traces(self.outcomes)
        for trace in traces if self._has_loss else ():
            trace.quantities = {name: each for name, each in trace.quantities.items() if each.kind != "output"}
        if self._faults.variants:
            self._note("precision is not compared behind a recorded difference")
            return
        traced: dict[int, Traces] = {}
        for shortfall in self._not_by_chance(shortfalls(*traces), traces)[:4]:
            side = shortfall.side
            if side not in traced:
                outcomes = list(self.outcomes)
                room = 0 if self.runs.sides[side].model.has_shadow else 16 * ROOM
                outcomes[side] = self.runs.one(
                    side, replace(self.how, judges=False), Keeping(room=room, with_drift=True)
                )
                traced[side] = self.runs.traces((outcomes[0], outcomes[1]))
            if finding := precision_finding(traced[side], shortfall, self.runs.step):
                yield finding
                return

    def _not_by_chance(self, found: list[Shortfall], traces: Traces) -> list[Shortfall]:
        """A side whose choices cannot follow its shadow may fall on the other side of a kink."""
        for side, own in enumerate(self.runs.sides):
            doubted = [each for each in found if each.side == side]
            if (
                doubted
                and not own.model.has_shadow
                and all(traces[side].quantities[each.name].kind == "gradient" for each in doubted)
            ):
                peer = self.outcomes[1 - side]
                shaken = shaken_errors(self.runs, 1 - side, replace(self.how, follows=False), peer)
                moved = np.hypot.reduce([0.0, *(size for (kind, _), size in shaken.items() if kind == "gradient")])
                errors = [each.error for each in self.outcomes[side].gradients.values()]
                if np.hypot.reduce([0.0, *errors]) <= 4 * moved:
                    found = [each for each in found if each.side != side]
        return found

    def _plain(self) -> Iterator[Finding]:
        for plain_how in self._plain_hows():
            for side, outcome in enumerate(self.outcomes):
                run = PlainRun(self.runs, side, outcome, self.how, replace(plain_how, is_plain=True, judges=False))
                if run.lacks_backward:
                    lack = f"in eval mode the {NAMES[side]}'s compiled form has no backward pass"
                    self._note(f"{lack}, so only its eager form's was compared")
                # Other bits mean another path, whose slip may be smaller than the rounding.
                is_compiled = self.runs.sides[side].model.is_compiled
                is_elsewhere = run.wrong or run.plain.error or not (run.has_same_bits or is_compiled)
                if is_elsewhere and self._conditions(plain_how) != self._conditions(self.how):
                    yield from self._under(plain_how)
                    return
                if findings := list(run.findings()):
                    yield from findings
                    return
            self.plain_runs.append(plain_how)

    def _conditions(self, how: How) -> tuple[bool, bool]:
        asks = any(name in self.runs.batches[0].inputs for name in self.outcomes[0].gradients)
        return how.with_gradients, how.input_gradients != "marked" and asks

    def _plain_hows(self) -> list[How]:
        """As the user would run it: with its own needs for gradients, and in eval mode also without any."""
        models = [side.model for side in self.runs.sides]
        is_trained = any(side.is_trained for side in self.runs.sides)
        own = replace(self.how, input_gradients="marked") if is_trained else self.how
        is_eval = any(model.layers[0].settings.get("training") is False for model in models)
        return [own, replace(own, with_gradients=False)] if is_eval and own.with_gradients else [own]

    def _under(self, how: How) -> Iterator[Finding]:
        """A side takes another path under these conditions, so the two are compared under them too."""
        other = Step(self.runs, replace(how, keeps_real=False), self._note, self._faults, self._stored)
        when = "where the input needs no gradient" if how.with_gradients else "without gradients, as under no_grad"
        for finding in other.findings():
            finding.message += f" It was seen {when}." * (finding.known is None and finding.check != "plain")
            yield finding
        self.plain_runs += other.plain_runs

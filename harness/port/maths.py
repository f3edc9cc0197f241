"""Is the maths of one step the same? If not, this finds where it differs."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from harness.compare import Mismatch, differences, maths_finding
from harness.compare.causes import by_settings
from harness.compare.findings import NAMES
from harness.compare.placing import place
from harness.compare.relations import Cause
from harness.compare.sizes import relative, sizes
from harness.results import Finding, Phase
from harness.support.text import counted, listed

from .backward import agree_off_the_kinks, is_at_a_kink, redrawn, targets_among, told_apart, upstream_ignored
from .draws import SharedDraws
from .dropout import dropout_findings
from .faults import KernelFaults
from .outcomes import Outcome
from .passes import How
from .runs import Outcomes, Runs, Traces
from .slips import Placed, Slips, beyond_constants, forward_differences, subtle_settings
from .weights import BATCHES_SEEN
from .wording import both, node_name

_NAMED_WHEN_SLIGHT = ("settings", "argument", "factor", "formula", "attention_scale", "rotary_base", "extra_term")
_CLEAR_OF_DROPOUT = ("settings", "attention", "rotary", "key_value", "causality", "label", "loss", "clipping")
_MOST_REPAIRS = 8


class Maths:
    def __init__(
        self, runs: Runs, how: How, outcomes: Outcomes, note: Callable[[str], None], faults: KernelFaults, stored: str
    ) -> None:
        """A better pairing replaces `runs` and `outcomes`."""
        self.runs, self.how, self.outcomes = runs, how, outcomes
        self._note, self._faults, self._stored = note, faults, stored
        self._has_loss = runs.sides[0].loss is not None
        self._latest, self._repairs = outcomes, 0
        self.largest = 0.0
        """The largest relative distance of two shadows that were taken to agree."""
        self.is_without_dropout = False

    def findings(self) -> list[Finding]:
        """With those of the kernels, since a difference that enters at a wrong kernel is that kernel's."""
        found = list(self._maths(self.how, self.outcomes))
        if self._faults.any():
            traces, differing = self._compared(self.outcomes)
            return self._faults.joined(found, self.runs, differing, traces)
        return found

    def _compared(self, outcomes: Outcomes) -> tuple[Traces, list[Mismatch]]:
        traces = self.runs.traces(outcomes)
        found = differences(*traces, self._stored)
        return traces, [self._with_momentum(each, traces) for each in found]

    def _with_momentum(self, found: Mismatch, traces: Traces) -> Mismatch:
        """A float64 kernel may keep a momentum in float32, which moves a running mean by its rounding over 1 - m."""
        layer = traces[0].layers.get(traces[0].quantities[found.name].layer or "")
        momentum = layer.settings.get("momentum") if layer and found.kind == "buffer" else None
        is_stored = isinstance(momentum, float) and 0 < momentum < 1 and traces[0].framework != traces[1].framework
        return replace(found, ratio=found.ratio * min(momentum, 1 - momentum)) if is_stored and momentum else found

    def _maths(self, how: How, outcomes: Outcomes) -> Iterator[Finding]:
        self._latest = outcomes
        traces, found = self._compared(outcomes)
        forward = forward_differences(found, self._has_loss)
        if outcomes[1].finished_forward and not outcomes[1].outputs:
            yield _of_the_whole(self.runs.step, "no_output", "the port returns no tensor")
            return
        if beyond_constants(forward) or not outcomes[1].finished_forward:
            yield from self._forward(how, outcomes, traces, found)
            return
        if outcomes[1].error:
            yield _fault(self.runs.step, outcomes[1])
            return
        if slight := list(self._slight(how, traces, found)):
            yield from slight
            return
        if (outputs := [each for each in beyond_constants(found) if each.kind == "output"]) and self._has_loss:
            self._note(
                f"{listed([each.name for each in outputs])} differs by {relative(max(each.size for each in outputs))},"
                " in elements that the loss does not read, such as padded positions"
            )
        self.largest = max((each.size for each in found if each.is_slight and each.size < 1e-3), default=0.0)
        yield from self._buffers(traces, found, explained_only=False)
        yield from self._gradients(how, outcomes, traces, found)

    def _slight(self, how: How, traces: Traces, found: list[Mismatch]) -> Iterator[Finding]:
        """A difference that a stored constant could explain counts only if its cause is found."""
        if not forward_differences(found, self._has_loss):
            return
        if subtle := list(subtle_settings(self.runs)):
            for finding in subtle:
                finding.message += sizes(traces[0], found)
            yield from subtle
        elif (
            traces[0].framework == traces[1].framework and not any(trace.gaps for trace in traces) and self.runs.copies
        ):
            slips = Slips(self.runs, how, self._stored, takes_slight=True)
            for finding in slips.forward(placed) if (placed := slips.first()).found else ():
                if finding.variant in _NAMED_WHEN_SLIGHT:
                    finding.message += sizes(traces[0], found)
                    yield finding

    def _forward(self, how: How, outcomes: Outcomes, traces: Traces, found: list[Mismatch]) -> Iterator[Finding]:
        if not how.excuses and not all(side.model.has_shadow for side in self.runs.sides):
            excusing = replace(how, excuses=True, judges=False)
            if excused := self._faults.excused(self.runs, again := self.runs.both(excusing), sizes(traces[0], found)):
                yield from excused
                yield from self._maths(excusing, again)
                return
        draws = [each.draws for each in outcomes]
        if len(sides := [name for name, each in zip(NAMES, draws, strict=True) if each.repeated]) == 1:
            cause = f"the {sides[0]} draws the same mask or noise more than once, as after seeding again"
            yield _of_the_whole(self.runs.step, "repeated_draw", cause, sizes(traces[0], found))
            return
        if sharing := self._with_masks_by_hand(how, outcomes):
            yield from self._adopt(sharing, "one side's dropout masks are the other's uniform draws", how)
            return
        has_masks = not how.without_dropout and any(each.kinds("mask") or each.kinds("uniform") for each in draws)
        has_masks |= not how.without_dropout and any(
            layer.dropout for side in self.runs.sides for layer in side.model.layers
        )
        slips, placed = Slips(self.runs, how, self._stored), None
        if not has_masks or draws[0].counts == draws[1].counts:
            placed = slips.first()
            slips.require_repeatable(placed, outcomes)
        if placed is None or (has_masks and not _is_clear_of_dropout(placed)):
            yield from self._without_dropout(how)
            return
        if kinds := draws[0].kinds("choice") + draws[1].kinds("choice"):
            self._note(
                f"a side draws with {listed(sorted(set(kinds)))}, which is the same on both only if both draw alike"
            )
        if self.runs.step == 0 and self._repairs < _MOST_REPAIRS and (better := slips.better_pairing(placed)):
            yield from self._adopt(*better, how)
            return
        findings = slips.forward(placed) if placed.found else []
        if outcomes[1].error and not (findings and findings[0].variant == "settings"):
            yield _fault(self.runs.step, outcomes[1], placed)
            return
        findings = findings or [maths_finding(placed.origin, beyond_constants(found), self.runs.step)]
        if slips.last is None:
            findings = _with_subtle(findings, subtle_settings(self.runs), placed)
        for finding in findings:
            finding.message += sizes(traces[0], found).replace(
                "Relative", "In all, the relative" if len(findings) > 1 else "Relative"
            )
        yield from findings
        for note in slips.notes:
            self._note(note)
        if not outcomes[1].error and not any("mode" in (each.cause or "") for each in findings):
            yield from self._buffers(*self._compared(slips.last or outcomes), explained_only=True)
            yield from self._cut_off(traces, found, placed)

    def _with_masks_by_hand(self, how: How, outcomes: Outcomes) -> Runs | None:
        """Dropout may be written as `rand > p`, or as `rand < 1 - p`."""
        masks, uniform = ([bool(each.draws.kinds(kind)) for each in outcomes] for kind in ("mask", "uniform"))
        if uniform[0] != uniform[1] and masks[uniform[0]] and self.runs.pool.keeps_high is None:
            for keeps_high in (True, False):
                runs = replace(self.runs, pool=SharedDraws(keeps_high=keeps_high))
                again = runs.both(replace(how, judges=False, backward=False))
                found = forward_differences(differences(*runs.traces(again), self._stored), self._has_loss)
                if not again[1].error and not beyond_constants(found):
                    return runs
        return None

    def _adopt(self, runs: Runs, reading: str, how: How) -> Iterator[Finding]:
        self._note(f"found by experiment: {reading}")
        self.runs, self._repairs = runs, self._repairs + 1
        self.outcomes = runs.both(self.how)
        yield from self._maths(how, self.outcomes if how == self.how else runs.both(how))

    def _without_dropout(self, how: How) -> Iterator[Finding]:
        self.is_without_dropout = True
        how = replace(how, without_dropout=True, judges=False)
        findings = list(self._maths(how, outcomes := self.runs.both(how)))
        ours, theirs = (each.layers for each in self._latest)
        assert ours and theirs
        roots = [side.model.layers[0] for side in self.runs.sides]
        others = tuple(name for name in roots[0].settings if name != "training")
        modes = by_settings(replace(roots[0], op=""), replace(roots[1], op=""), NAMES, others)
        is_right = all(
            each.known or each.phase == "state" or each.variant in self._faults.variants for each in findings
        )
        yield from findings
        if not outcomes[1].error:
            is_eval = all(root.settings.get("training") is False for root in roots)
            for finding in dropout_findings(
                self.runs.step, ours.dropouts, theirs.dropouts, is_right, modes.text if modes else None
            ):
                finding.message += " Both models are in eval mode." * is_eval
                yield finding

    def _buffers(self, traces: Traces, found: list[Mismatch], explained_only: bool) -> Iterator[Finding]:
        for each in (each for each in beyond_constants(found) if each.kind == "buffer"):
            ours, theirs = (trace.layers[trace.quantities[each.name].layer or ""] for trace in traces)
            cause = by_settings(ours, theirs, NAMES, ("eps", "batch_first")) or self._repeats(ours.path, theirs.path)
            if cause or not explained_only:
                finding = Finding(
                    step=self.runs.step,
                    node=node_name(theirs),
                    op=ours.op or ours.title,
                    phase="state",
                    tensor=each.name,
                    check="maths",
                )
                finding.cause, finding.variant = (
                    (cause.text, cause.key) if cause else self._faults.statistic(self.runs, traces, each.name)
                )
                finding.message = f"In {both(ours, theirs)}, the port's new {each.name} differs from the reference's"
                finding.message += f" by {relative(each.size)}"
                finding.message += f": {finding.cause}." if finding.cause else "."
                yield finding

    def _repeats(self, *paths: str) -> Cause | None:
        """A batch norm counts its calls."""
        names = [f"{path}.{BATCHES_SEEN}".lstrip(".") for path in paths]
        calls = [
            (each.state[name] - start[name]).item()
            for name, each, start in zip(names, self.outcomes, self.runs.weights, strict=True)
            if name in each.state
        ]
        if len(set(calls)) < 2:
            return None
        text = f"the layer runs {counted(calls[0], 'time')} in the reference and {calls[1]} in the port"
        return Cause("repeated_layer", f"{text}, as when a checkpoint runs it again in the backward pass")

    def _cut_off(self, traces: Traces, found: list[Mismatch], placed: Placed) -> Iterator[Finding]:
        """A missing gradient shows behind any other difference."""
        lacking = [each for each in found if any(trace.quantities[each.name].shadow is None for trace in traces)]
        if lacking := self._faults.unexplained(beyond_constants(lacking), traces):
            traced = [replace(trace, values=own.values) for trace, own in zip(traces, placed.traces, strict=True)]
            yield maths_finding(place(traced[0], traced[1], ((), ()), True), lacking, self.runs.step)
        if self.how.backward:
            self._note("the backward pass is compared once the forward pass agrees")

    def _gradients(self, how: How, outcomes: Outcomes, traces: Traces, found: list[Mismatch]) -> Iterator[Finding]:
        wrong = self._faults.unexplained([each for each in beyond_constants(found) if each.kind == "gradient"], traces)
        if not wrong:
            return
        if self.runs.step == 0 and self._repairs < _MOST_REPAIRS and (better := told_apart(self.runs, outcomes, wrong)):
            yield from self._adopt(*better, how)
            return
        placed = Slips(self.runs, how, self._stored).backward()
        if targets := targets_among(self.runs, wrong, placed.traces):
            self.runs.targets |= targets
            yield from self._gradients(how, outcomes, *self._compared(outcomes))
            return
        if is_at_a_kink(placed.origin) and agree_off_the_kinks(self.runs, how, outcomes):
            self._note("the gradients differ only where an input lies exactly on a kink, where either slope is right")
            return
        finding = maths_finding(placed.origin, wrong, self.runs.step)
        if cause := redrawn(outcomes) or upstream_ignored(how, outcomes, traces, wrong):
            head = finding.message.removesuffix(".").removesuffix(f": {finding.cause}")
            finding.cause, finding.variant, finding.message = cause.text, cause.key, f"{head}: {cause.text}."
        finding.message += sizes(traces[0], found)
        yield finding


def _with_subtle(findings: list[Finding], subtle: Iterator[Finding], placed: Placed) -> list[Finding]:
    """Another epsilon may move too little to be placed beside a larger slip. All come in the order of the pass."""
    ran = {each.site.module: each.id for each in reversed(placed.traces[1].values.values())}
    named = {each.node.rpartition(" -> ")[2] for each in findings if each.variant == "settings"}
    more = [each for each in subtle if each.node in ran and each.node not in named]
    earlier = [each for each in more if ran[each.node] < placed.origin.other.cleared]
    return [*earlier, *findings, *(each for each in more if each not in earlier)]


def _of_the_whole(step: int, variant: str, cause: str, size: str = "") -> Finding:
    finding = Finding(step=step, node="model", op="model", phase="forward", tensor="output", check="maths")
    finding.variant, finding.cause, finding.message = variant, cause, f"The maths differs: {cause}.{size}"
    return finding


def _is_clear_of_dropout(placed: Placed) -> bool:
    """Masks that were not the same on both sides would give no such cause."""
    variant = maths_finding(placed.origin, placed.found).variant if placed.found else None
    layers = [side.described(side.layer) for side in placed.origin.sides]
    has_dropout = any(
        layer and (layer.dropout or "dropout" in layer.op or layer.op == "multi_head_attention") for layer in layers
    )
    return bool(variant and variant.startswith(_CLEAR_OF_DROPOUT) and not has_dropout)


def _fault(step: int, outcome: Outcome, placed: Placed | None = None) -> Finding:
    phase: Phase = "backward" if outcome.finished_forward else "forward"
    finding = Finding(step=step, node="model", op="model", phase=phase, tensor="model", check="fault")
    last = next((each for each in reversed(placed.traces[1].values.values()) if each.op), None) if placed else None
    where = f", after {last.op} in {last.site.module or 'the model'}" if last else ""
    finding.message = f"The port's {phase} pass raises {outcome.error_text.rstrip('.')}{where}."
    return finding

"""Judges each recorded call from its own inputs: by the catalogue where that has it, and else by a replay."""

import contextlib
import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from harness.adapter.calls import Claim, UpdateClaim, expressions
from harness.errors import UnsupportedError
from harness.graph import CallSite, Conditions
from harness.ops.definition import Definition
from harness.ops.dtypes import FLOAT32, FLOAT64, FLOATS, Dtype, float_dtype
from harness.referee import Audit
from harness.referee.blocks import clear_pass
from harness.referee.causes import fits
from harness.referee.counts import Counts
from harness.referee.defects import Defect, merged
from harness.referee.hypotheses import TRUTH
from harness.referee.measure import root_mean_square
from harness.referee.sentences import call_text
from parity_recorder.events import Begin, End, Site

from .claims import Judged, checks_of, replay_checks, storage_of
from .pieces import Piece, kept, pieces, sample
from .reading import has_floats, kernel_name, kernel_table, outputs_of, parts_of
from .tally import Tally

_LARGE = 1 << 15


@dataclass(frozen=True)
class FailedCall:
    """The call at which a defect first showed."""

    framework: str
    device: str
    claim: Claim | UpdateClaim | None
    """None if it was replayed."""


def call_site(site: Site, kernel: str, op: str, owner: str = "") -> CallSite:
    node = site.module or owner.rpartition(".")[0] or owner or ("optimizer" if site.phase == "update" else "script")
    return CallSite(kernel, op, node, site.phase, site.line, site.library_source if site.source else None, owner)


def call_place(site: Site, kernel: str) -> str:
    """A backward pass calls kernels that the user never wrote, such as the division for `sqrt`."""
    named = f"{kernel}, for the gradient of {site.forward_op}" if site.forward_op else kernel
    return call_text(site.step, call_site(site, named, kernel))


def _definitions(claim: Claim | UpdateClaim) -> list[Definition]:
    return [claim.rule] if isinstance(claim, UpdateClaim) else [node.op for node in expressions(claim.expression)]


def _op_name(claims: list[Claim | UpdateClaim]) -> str | None:
    """The catalogue's name for a kernel, if it has one. What the kernel saves on the side goes by that name too."""
    main, *others = _definitions(next((each for each in claims if isinstance(each, UpdateClaim)), claims[0]))
    return None if others or main.name == "identity" else main.name


class CallJudge:
    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._audits: dict[tuple[Dtype, str, tuple[str, ...]], Audit] = {}
        self.counts = Counts()
        self.passed_ops: set[str] = set()
        self.failed: dict[Defect, FailedCall] = {}
        self.dtypes: Counter[str] = Counter()
        """How many calls stored their results in each."""
        self.watchers: list[Callable[[Claim | UpdateClaim, CallSite], None]] = []
        """Each is shown every claim."""

    @property
    def defects(self) -> list[Defect]:
        return merged([], self.failed)

    def judge(self, framework: str, begin: Begin, end: End) -> None:
        outputs = [each for each in outputs_of(end) if each.values.size]
        if not outputs:
            return
        self.dtypes[outputs[0].dtype] += 1
        with np.errstate(all="ignore"):
            try:
                ratio = max(self._by_catalogue(framework, begin, end), default=0.0)
            except UnsupportedError as lack:
                self._by_replay(framework, begin, end, str(lack))
            except Exception as error:
                # A fault of ours must neither end the user's audit nor pass their call.
                self._by_replay(
                    framework, begin, end, f"a way to read these operands ({type(error).__name__}: {error})"
                )
            else:
                self._tally.judged(begin, ratio, is_arithmetic=has_floats(begin, end))

    def _by_catalogue(self, framework: str, begin: Begin, end: End) -> Iterator[float]:
        """Gives each check's error over its allowance."""
        if (kernel := kernel_table(framework).get(kernel_name(begin.op))) is None:
            raise UnsupportedError("")
        for part in parts_of(begin, end):
            outputs = [*part.call.results, *part.call.written.values()]
            if not all(each is None or (isinstance(each, np.ndarray) and not each.size) for each in outputs):
                if not (claims := list(kernel.read(part.call))):
                    raise UnsupportedError("these operands")
                name = _op_name(claims) or part.call.name
                site = call_site(begin.site, begin.op, name, part.owner)
                for claim in claims:
                    yield from self._claim(framework, begin, site, claim)

    def _claim(self, framework: str, begin: Begin, site: CallSite, claim: Claim | UpdateClaim) -> Iterator[float]:
        storage = float_dtype(claim.gradient) if isinstance(claim, UpdateClaim) else storage_of(claim)
        audit = self._audit(begin, (storage or FLOAT32).compute)
        for watch in self.watchers:
            watch(claim, site)
        for piece in pieces(claim):
            self.counts.add(site.phase, site.kernel, piece.settled, {})
            if piece.claim:
                with self._noting_defects(audit, framework, begin, functools.partial(kept, claim, piece.claim)):
                    ratio = self._piece(audit, begin, site, piece)
                yield ratio
        if not any(defect.finding.op == site.op for defect in self.failed):
            self.passed_ops.update(definition.name for definition in _definitions(claim))

    def _piece(self, audit: Audit, begin: Begin, site: CallSite, piece: Piece) -> float:
        """The exemptions and the search for a cause are slow, so a large piece that fails gives them a sample."""

        def checks(piece: Piece) -> Judged:
            assert piece.claim
            return checks_of(piece.claim, begin.site.step, dataclasses.replace(site, locate=piece.locate), audit.maths)

        judged = checks(piece)
        check, *others = judged[1]
        if others or check.problem or check.got is None or check.got.size < _LARGE or check.slack is not None:
            return audit.judge(*judged)
        measure = clear_pass(check) or check.against(check.expected(TRUTH))
        if measure.passes and (measure.error is None or measure.is_telling()):
            self.counts.add(site.phase, site.kernel, check.got.size, {})
            return measure.ratio
        if measure.passes or measure.error is None or not (sampled := sample(piece, ratios := measure.ratios())):
            return audit.judge(*judged)
        small, is_taken = sampled
        ratio = audit.judge(*checks(small))
        rest = ratios[~is_taken]
        is_rest_right = not rest.size or (rest.max() <= 1 and root_mean_square(rest) <= 0.5 and measure.is_telling())
        # A fault without a name fails the run whatever the rest holds.
        is_nameless = any(each.finding.op == site.op and not each.finding.cause for each in self.failed)
        if is_rest_right or (ratio > 1 and (is_nameless or any(fits(check, each) for each in audit.established[::-1]))):
            self.counts.add(site.phase, site.kernel, rest.size, {})
            return max(ratio, float(rest.max(initial=0)))
        return audit.judge(*judged)

    def _by_replay(self, framework: str, begin: Begin, end: End, lack: str) -> None:
        outputs, op = outputs_of(end), kernel_name(begin.op)
        if not has_floats(begin, end):
            self._tally.aside[begin.op] += 1
            return
        reason = f"the catalogue lacks {lack}" if lack else "it has no definition"
        # A kernel cannot fail a comparison with itself.
        is_itself = begin.device == "cpu" and all(each.dtype in (FLOAT64.name, "int64", "bool") for each in outputs)
        if end.replayed and len(end.replayed) == len(outputs) and not is_itself:
            audit, site = self._audit(begin, FLOAT32), call_site(begin.site, begin.op, op)
            step, checks = replay_checks(outputs, end.replayed, begin.site.step, site, audit.maths)
            if checks:
                with self._noting_defects(audit, framework, begin, lambda: None):
                    ratio = audit.judge(step, checks)
                if len(checks) == sum(each.dtype in FLOATS and each.values.size > 0 for each in outputs):
                    self._tally.replayed(begin, ratio)
                    return
            if None in end.replayed:
                self._tally.not_judged(begin.op, "some of its results have many right values", begin.site)
                return
        self._tally.not_judged(begin.op, f"{reason}, and no wider kernel to be held to", begin.site)

    @contextlib.contextmanager
    def _noting_defects(
        self, audit: Audit, framework: str, begin: Begin, claim: Callable[[], Claim | UpdateClaim | None]
    ) -> Iterator[None]:
        before = len(audit.certain.found)
        try:
            yield
        finally:
            if defects := audit.certain.found[before:]:
                self.failed.update(dict.fromkeys(defects, FailedCall(framework, begin.device, claim())))

    def _audit(self, begin: Begin, dtype: Dtype) -> Audit:
        key = dtype, begin.device, tuple(begin.flags)
        if key not in self._audits:
            flags = begin.flags
            constants = FLOAT32.name if "float32_constants" in flags else None
            conditions = Conditions(dtype, constants, begin.device, "tf32" in flags, half_sums="half_sums" in flags)
            self._audits[key] = Audit(conditions, counts=self.counts, can_be_rerun=False)
        return self._audits[key]

"""Holds a program's findings against the record of known differences.

In a case, a recorded difference is the framework's business. In a user's own training it is theirs too, once it
moves a result by more than that run's rounding.
"""

from collections.abc import Collection, Iterable

from harness.adapter.calls import Claim, UpdateClaim
from harness.errors import InputError, unknown_name
from harness.known.difference import UNDEFINED, Difference
from harness.known.matching import Symptoms, Use, has_symptoms, is_about_use
from harness.known.record import KnownDifferences
from harness.ops.dtypes import FLOAT32, FLOATS, float_dtype
from harness.referee.defects import Defect
from harness.results import Finding, Phase

from .calls import FailedCall
from .claims import storage_of

_ROUNDINGS = 8
"""A training's gradients are this many roundings of its narrowest dtype from the exact ones, or fewer."""


def check_allowed(record: KnownDifferences, allowed: Iterable[str]) -> None:
    ids = [entry.id for entry in record.differences]
    for name in allowed:
        if name not in ids:
            raise InputError(unknown_name("known difference", name, ids))


def entry_of(defect: Defect, call: FailedCall, version: str, record: KnownDifferences) -> Difference | None:
    entries = (entry for entry in record.differences if entry.is_about(call.framework, version, call.device))
    return next((each for each in entries if call.claim is not None and _fits(each, defect, call.claim)), None)


def explain(
    defect: Defect,
    call: FailedCall,
    version: str,
    record: KnownDifferences,
    allowed: Collection[str],
    dtypes: Iterable[str],
) -> None:
    """Label the finding as known if it is excused, and else say which difference it is."""
    if (entry := entry_of(defect, call, version, record)) is None:
        return
    finding = defect.finding
    rounding = _ROUNDINGS * max((FLOATS[name].unit for name in dtypes if name in FLOATS), default=FLOAT32.unit)
    if entry.id in allowed or defect.size <= rounding or is_in_buffers_only(defect):
        finding.known = record.label(entry, version)
    else:
        finding.message += (
            f" This is the recorded difference {entry.id}: {entry.reason} It moves this result by {defect.size:.2g} of"
            f" its size, where this run's rounding is {rounding:.1g}. `--allow {entry.id}` accepts it."
        )


def _fits(entry: Difference, defect: Defect, claim: Claim | UpdateClaim) -> bool:
    finding = defect.finding
    if isinstance(claim, UpdateClaim):
        use, dtype, training = Use(claim.rule.name, claim.rule.arguments), float_dtype(claim.gradient), None
    else:
        op, inputs = claim.expression.op, claim.expression.inputs
        operands = dict(zip(op.input_names(len(inputs)), inputs, strict=True)) | dict(claim.expression.weights)
        asked = [id(operand) for operand, gradient in claim.gradients if gradient is not None]
        asked += map(id, claim.missing)
        needing = [name for name, operand in operands.items() if id(operand) in asked]
        use = Use(op.name, op.arguments, needing, needing, getattr(inputs[0], "ndim", None))
        dtype, training = storage_of(claim), claim.training
    # A layout or an optimizer's form is not told apart here: the cause and the op must fit.
    variants, features = (finding.variant, *finding.other_variants, UNDEFINED), entry.when.features
    # A backward pass's matrix product is the forward pass of the catalogue's.
    phase: Phase = "update" if isinstance(claim, UpdateClaim) else "forward" if claim.upstream is None else "backward"
    phase = "state" if is_in_buffers_only(defect) else phase
    seen = Symptoms(phase, variants, finding.cause, None, "dygraph", features, dtype.name if dtype else None, training)
    return is_about_use(entry, use) and has_symptoms(entry, seen)


def is_in_buffers_only(defect: Defect) -> bool:
    return all(phase == "state" for phase, _, _ in defect.keys)


def reword_for_a_call(finding: Finding) -> None:
    """The referee's sentences speak of a case, which a user's program does not have."""
    finding.message = finding.message.replace("the case says", "the call says")
    finding.cause = finding.cause and finding.cause.replace("the case says", "the call says")

"""What makes two findings the same one, whichever case they are in."""

import re
from dataclasses import dataclass

from harness.results import Finding, Phase, Result

_SIZES_AND_NUMBERS = re.compile(r"\[[^\]]*\]|0x[0-9a-f]+|(?<![A-Za-z])-?\d+(\.\d+)?")
_LONGEST_FAULT = 160


@dataclass(frozen=True)
class Symptom:
    op: str
    phase: Phase
    cause: str | None
    """For a crash or an error: its message, without the numbers that follow the shapes."""
    known: str | None

    @classmethod
    def of(cls, finding: Finding) -> "Symptom":
        if finding.check == "fault":
            cause: str | None = _SIZES_AND_NUMBERS.sub("#", finding.fault_text)[:_LONGEST_FAULT]
        else:
            cause = finding.first_cause or finding.cause
        return cls(finding.op, finding.phase, cause, finding.known.id if finding.known else None)

    def among(self, result: Result) -> Finding | None:
        return next((finding for finding in result.findings if Symptom.of(finding) == self), None)

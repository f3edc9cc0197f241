"""How much was judged, and why the rest was not."""

from collections import Counter
from enum import StrEnum

from pydantic import Field

from harness.support.text import counted

from .base import JsonModel


class Reason(StrEnum):
    """Why a value was not judged."""

    NAN = "nan"
    INFINITY = "infinity"
    ZERO_WEIGHT = "zero_weight"
    OVERFLOW = "overflow"
    WIDE = "wide"
    EARLIER_FAULT = "earlier_fault"
    HIDDEN = "hidden"
    OPAQUE = "opaque"
    KINK = "kink"
    TIE = "tie"
    HIDDEN_CHOICE = "hidden_choice"
    SUM_ORDER = "sum_order"
    LOOSENED = "loosened"
    LOST_UPDATE = "lost_update"


REASON_TEXTS: dict[str, str] = {
    Reason.NAN: "at or behind a NaN",
    Reason.INFINITY: "where infinities meet",
    Reason.ZERO_WEIGHT: "beside a NaN or an infinity that has a weight of 0",
    Reason.OVERFLOW: "where a formula may overflow",
    Reason.WIDE: "with rounding as large as the values",
    Reason.EARLIER_FAULT: "spoiled by an earlier finding",
    Reason.HIDDEN: "under `expect` but hidden by this mode",
    Reason.OPAQUE: "from code that has no definition",
    Reason.KINK: "at a kink, with another valid slope",
    Reason.TIE: "at a tie, decided in another valid way",
    Reason.HIDDEN_CHOICE: "depending on how a tie or a kink was decided out of sight",
    Reason.SUM_ORDER: "in sums whose roundings fall alike",
    Reason.LOOSENED: "loosened by the case",
    Reason.LOST_UPDATE: "whose update is lost to rounding",
}


class Count(JsonModel):
    """How many values of one phase were held against the referee, and how many could not be."""

    judged: int = 0
    not_judged: dict[str, int] = Field(default_factory=dict)
    """By reason."""

    @property
    def total(self) -> int:
        return self.judged + sum(self.not_judged.values())

    @property
    def reasons(self) -> list[str]:
        """Such as "3 where infinities meet", the commonest first."""
        return [
            f"{count:,} {REASON_TEXTS.get(reason, reason)}" for reason, count in Counter(self.not_judged).most_common()
        ]

    @property
    def text(self) -> str:
        judged = f"{counted(self.judged, 'value')} judged"
        rest = f", {self.total - self.judged:,} not judged: {'; '.join(self.reasons)}"
        return judged + rest if self.not_judged else judged

    def __add__(self, other: "Count") -> "Count":
        reasons = Counter(self.not_judged) + Counter(other.not_judged)
        return Count(judged=self.judged + other.judged, not_judged=dict(reasons))


class UnjudgedCalls(JsonModel):
    """The calls of one op, kernel or compiled region that were not judged."""

    name: str
    calls: int
    reason: str = ""
    source: str | None = None
    """The user's `file:line` of the first."""

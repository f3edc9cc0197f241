"""Follows NaNs and infinities from the op that makes them to a loss or a gradient."""

import math
from dataclasses import dataclass

import numpy as np

from harness.ops.arrays import HostArray
from harness.ops.dtypes import FLOATS, widened
from harness.results import Finding
from parity_recorder.events import Backward, Begin, End, Site, Tensor

from .calls import call_place, call_site
from .reading import array_of, kernel_name, outputs_of, tensors_of

_MOST_FOLLOWED = 100_000
_READING = ("aten._local_scalar_dense", "paddle.Tensor.item")


@dataclass(frozen=True, eq=False)
class _Origin:
    begin_op: str
    site: Site
    what: str
    cause: str
    variant: str


def _kind(tensor: Tensor) -> str | None:
    """The worse of what it holds: `nan`, `inf` or None."""
    if tensor.dtype not in FLOATS or not tensor.values.size:
        return None
    values = widened(array_of(tensor))
    if math.isfinite(values.sum()):
        return None
    return "nan" if np.isnan(values).any() else "inf" if np.isinf(values).any() else None


def _values(operand: HostArray) -> str:
    low, high = f"{operand.min():.3g}", f"{operand.max():.3g}"
    return low if low == high else f"values between {low} and {high}"


class NotFinite:
    """Of one process. A mask's infinity is given, not made, so it has no origin."""

    def __init__(self) -> None:
        self.findings: list[Finding] = []
        self._origins: dict[int, _Origin] = {}
        self._pending: dict[_Origin, str] = {}
        """What has been reached since the last step. A loss scaler may yet skip it."""
        self._skipped: dict[_Origin, str] = {}
        self._read: dict[_Origin, str] = {}
        self._has_backward = self._has_stepped = False

    def call(self, begin: Begin, end: End) -> None:
        if begin.op in _READING and (origin := self._origins.get(begin.arguments["self"].storage)):
            self._read |= {origin: "a number that the script reads"} if _kind(begin.arguments["self"]) else {}
        with np.errstate(all="ignore"):
            for output in outputs_of(end):
                if (kind := _kind(output)) and (origin := self._origin(begin, kind)):
                    self._origins[output.storage] = origin
        if len(self._origins) > _MOST_FOLLOWED:
            self._origins = dict(list(self._origins.items())[_MOST_FOLLOWED // 2 :])

    def _origin(self, begin: Begin, kind: str) -> _Origin | None:
        spoiled = [(each, own) for each in tensors_of(begin.arguments.values()) if (own := _kind(each))]
        if origins := [self._origins[each.storage] for each, _ in spoiled if each.storage in self._origins]:
            return min(origins, key=lambda origin: origin.variant == "infinity_made" and kind == "nan")
        numbers = [each for each in begin.arguments.values() if isinstance(each, float) and not math.isfinite(each)]
        if any(own == "nan" for _, own in spoiled):
            cause = "a NaN comes in with the data or the weights"
            return _Origin(begin.op, begin.site, "it is given a NaN", cause, "nan_given")
        if kind == "inf" and (spoiled or numbers):
            return None
        name, given = "a NaN" if kind == "nan" else "an infinity", "infinite" if spoiled else "finite"
        sizes = [widened(array_of(each)) for each in tensors_of(begin.arguments.values()) if each.dtype in FLOATS]
        ranges = [_values(each) for each in sizes if each.size and not spoiled][:2]
        what = f"it makes {name}" + (f" from {' and '.join(ranges)}" if ranges else "")
        variant = "nan_made" if kind == "nan" else "infinity_made"
        return _Origin(begin.op, begin.site, what, f"{name} is made of {given} operands", variant)

    def backward(self, event: Backward) -> None:
        self._has_backward = True
        reached = [("the loss", loss.storage) for loss in event.losses if _kind(loss)]
        reached += [(f"the gradient of {name}", storage) for name, storage in event.not_finite.items()]
        known = [(what, self._origins[storage]) for what, storage in reached if storage in self._origins]
        if reached and not known:
            cause = "it comes from a mask, another rank or code that is not seen"
            known = [(reached[0][0], _Origin("backward", event.site, "a value is not finite", cause, "not_finite"))]
        # Whatever else turns up behind a loss that is not finite follows from that.
        for what, origin in known[:1]:
            self._pending.setdefault(origin, what)

    def skipped(self) -> None:
        self._skipped, self._pending = self._pending or self._skipped, {}

    def stepped(self) -> None:
        self._has_stepped = True
        self._report(self._pending, "")

    def finish(self) -> None:
        self._report(self._pending, "")
        if not self._has_stepped:
            self._report(self._skipped, " The loss scaler skipped every step.")
        if not self._has_backward:
            self._report(self._read, "")

    def _report(self, reached: dict[_Origin, str], more: str) -> None:
        """Once the weights are spoiled, every later step is too."""
        for origin, what in list(reached.items())[: 0 if self.findings else 1]:
            site = call_site(origin.site, origin.begin_op, kernel_name(origin.begin_op))
            place = call_place(origin.site, origin.begin_op)
            self.findings.append(
                Finding(
                    step=origin.site.step,
                    node=site.node,
                    op=site.op,
                    phase=site.phase,
                    tensor=what.removeprefix("the "),
                    cause=origin.cause,
                    variant=origin.variant,
                    source=site.source,
                    ratio=math.inf,
                    message=f"{place}: {origin.what}. That reaches {what}.{more} Cause: {origin.cause}.",
                )
            )
        reached.clear()

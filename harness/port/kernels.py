"""Is a kernel wrong? The referee judges one side's telling calls, each from its own inputs."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

from harness.audit.calls import CallJudge
from harness.audit.program import orders_for
from harness.audit.reading import tensors_of
from harness.audit.recorded import entry_of, is_in_buffers_only
from harness.audit.tally import Tally
from harness.compare.trace import LOSS
from harness.known.difference import Difference
from harness.known.record import KnownDifferences
from harness.referee.defects import Defect
from parity_recorder.events import Begin, End, Orders, Site


@functools.cache
def recording_orders() -> Orders:
    return dataclasses.replace(orders_for(None), shadow="none")


class KernelAudit:
    def __init__(self, framework: str, version: str) -> None:
        self._framework, self._version = framework, version
        self.tally = Tally()
        self.calls = CallJudge(self.tally)
        self.kinds: set[Any] = set()
        """The calls that have been judged, by their op, their operands' shapes and dtypes, and their settings."""
        self.ops: set[tuple[str, str]] = set()
        """Each kernel that has been judged, with the dtype of its first operand."""
        self._running: dict[int, Begin] = {}
        self._step = 0
        self._renamed: Callable[[Site], Site] = lambda site: site

    def sink(self, step: int, renamed: Callable[[Site], Site]) -> "KernelAudit":
        self._step, self._renamed = step, renamed
        self._running.clear()
        return self

    def send(self, event: Any) -> None:
        if isinstance(event, Begin):
            site = self._renamed(event.site)
            site = dataclasses.replace(site, step=self._step, module="loss" if site.module == LOSS else site.module)
            self._running[event.id] = dataclasses.replace(event, site=site)
        elif isinstance(event, End) and (begin := self._running.pop(event.id, None)):
            tensors = [(each.dtype, each.values.shape) for each in tensors_of(begin.arguments.values())]
            settings = [str(each) for each in begin.arguments.values() if not any(tensors_of([each]))]
            if (kind := (begin.op, begin.site.module, begin.site.phase, *tensors, *settings)) not in self.kinds:
                self.kinds.add(kind)
                self.ops.update((begin.op, dtype) for dtype, _ in tensors[:1])
                self.calls.judge(self._framework, begin, event)

    def defects(self, record: KnownDifferences) -> Iterator[tuple[Defect, Difference | None]]:
        """Each with the recorded difference that it is, if any."""
        for defect in self.calls.defects:
            defect.finding.node = "model" if defect.finding.node == "script" else defect.finding.node
            defect.finding.phase = "state" if is_in_buffers_only(defect) else defect.finding.phase
            yield defect, entry_of(defect, self.calls.failed[defect], self._version, record)

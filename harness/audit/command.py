"""Audits a command."""

import shlex
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

from harness.results import CaseInfo, Result
from parity_recorder.events import Orders

from .endings import fault_of
from .launch import Launch
from .program import ProgramAudit


class Listener(Protocol):
    def take(self, sender: Hashable, event: Any) -> None: ...

    def finish(self, launch: Launch) -> None: ...


def audit_command(
    words: Sequence[str],
    audit: ProgramAudit,
    orders: Orders,
    timeout: float,
    name: str,
    show: Callable[[], None],
    also: Listener | None = None,
) -> Result:
    """`show` is called after each event."""
    started = time.monotonic()
    with Launch(words, orders, timeout) as launch:
        for sender, event in launch.events():
            audit.take(sender, event)
            if also:
                also.take(sender, event)
            show()
    if also:
        also.finish(launch)
    result = audit.result(name, fault_of(launch, audit.processes.values()))
    result.seconds = time.monotonic() - started
    if not audit.processes and result.status == "unjudged":
        result.reason = f"{result.reason} Python's -I, -S and -E, or a new PYTHONPATH, keep the recorder out."
    if result.status in ("crash", "timeout", "error"):
        result.stderr = launch.output
    return result


def case_info(result: Result, words: Sequence[str]) -> CaseInfo:
    ops = sorted({*(result.passed_ops or ()), *(finding.op for finding in result.findings if finding.op)})
    dtype = result.scope.get("Precision", "float32").partition(",")[0]
    return CaseInfo(description=shlex.join(words), tags=["audit"], path=shlex.join(words), ops=ops, dtype=dtype)

"""Audits a block of code in this process."""

import contextlib
import copy
import os
import sys
import threading
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.known.record import KnownDifferences
from harness.results import Result
from harness.store.joining import add_to_report
from harness.support.current_test import current_test
from parity_recorder.attaching import FRAMEWORKS, recorder_class, when_imported
from parity_recorder.events import Begin, Hello, Tensor

from .cases import CaseCollector, write_failed
from .command import case_info
from .program import ProgramAudit, orders_for


class AuditError(AssertionError):
    def __init__(self, result: Result) -> None:
        lines = [f"{each.message} ({each.source})" if each.source else each.message for each in result.findings]
        super().__init__("\n".join(lines or [result.reason or ""]))
        self.result = result


class Audited:
    """What `audited` gives. Its `result` is there once the block has ended."""

    result: Result


class DirectSink:
    """Hands one framework's events straight to `take(sender, event)`."""

    def __init__(self, take: Any, hello: Hello) -> None:
        self._take, self._hello = take, hello
        self._lock, self._has_sent, self._pid = threading.RLock(), False, os.getpid()

    def send(self, event: Any) -> None:
        if os.getpid() != self._pid:
            return
        if isinstance(event, Begin) and event.written:
            # What the op overwrites may be another of its arguments too.
            event.arguments = {name: _copied(value) for name, value in event.arguments.items()}
        with self._lock:
            if not self._has_sent:
                self._has_sent = True
                self._take(self, self._hello)
            self._take(self, event)


def _copied(value: Any) -> Any:
    if isinstance(value, list):
        return [_copied(part) for part in value]
    if isinstance(value, Tensor) and any(value.values.strides or [1]):
        value = copy.copy(value)
        value.values = value.values.copy(order="K")
    return value


@contextlib.contextmanager
def audited(
    *,
    steps: int | None = None,
    allow: Collection[str] = (),
    known: Iterable[str | Path] = (),
    out: str | Path | None = None,
    name: str | None = None,
    strict: bool = False,
    cases: str | Path | None = None,
) -> Iterator[Audited]:
    """Judge every op of the block, and raise `AuditError` at its end if something is unexpected or nothing was judged.

    After `steps` optimizer steps the block runs on unjudged. `allow` accepts recorded differences by id, and `known`
    names more records. With `out`, the result joins that report folder under `name`, and each failing call is
    written there as a case. `cases` is a folder that gets every distinct call as a case.
    """
    if steps is not None and steps < 1:
        raise InputError(f"steps must be at least 1, not {steps}")
    audit = ProgramAudit(KnownDifferences.load(map(Path, known)), [allow] if isinstance(allow, str) else allow)
    suite = None if cases is None else CaseCollector(audit.calls, Path(cases))
    caller = sys._getframe(2)
    origin = current_test() or f"{caller.f_code.co_filename}:{caller.f_lineno}"
    block = Audited()
    with contextlib.ExitStack() as stack:

        def record(framework: Any) -> None:
            sink = DirectSink(audit.take, Hello(framework.__name__, str(framework.__version__)))
            stack.enter_context(recorder_class(framework.__name__)(sink, orders_for(steps)))

        for framework in FRAMEWORKS:
            stack.callback(when_imported(framework, record))
        yield block
    block.result = result = audit.result(name or origin)
    if suite:
        suite.write(result)
    if out is not None:
        write_failed(audit.calls, Path(out))
        add_to_report(Path(out), result, case_info(result, [origin]), strict=strict, named=True)
    if result.is_unexpected(strict):
        raise AuditError(result)

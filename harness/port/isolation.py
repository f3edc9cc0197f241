"""Runs a comparison in a process of its own, so that a crash of a framework is a result."""

import faulthandler
import multiprocessing
import re
import signal
import sys
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

from harness.errors import InputError
from harness.results import Finding, Result

_FRAME = re.compile(r'File "([^"]+)", line (\d+) in')
_OURS = re.compile(r"[\\/](harness|adapters|parity_\w+|torch|paddle|click|multiprocessing)[\\/]|^<")
_LONGEST = 4000
Compare = Callable[[Callable[[], None]], Result]
"""It calls the function that it is given once the frameworks are imported, since Paddle takes over the signals."""


def isolated(compare: Compare, name: str) -> Result:
    """Its result, or one with the status `crash`. An `InputError` is raised again here."""
    # The frameworks are not imported yet, so a fork is safe, and it keeps what the command has set up.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    reading, writing = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory(prefix="parity-port-") as folder:
        stack = Path(folder, "stack")
        child = context.Process(target=_serve, args=(compare, writing, stack))  # type: ignore[attr-defined]
        child.start()
        writing.close()
        try:
            answer = reading.recv()
        except EOFError:
            child.join()
            return _crash(name, child.exitcode or 0, stack.read_text(errors="replace") if stack.exists() else "")
        finally:
            child.kill()
            child.join()
    if isinstance(answer, str):
        raise InputError(answer)
    return Result.model_validate(answer)


def _serve(compare: Compare, answers: Connection, stack: Path) -> None:
    with stack.open("w") as file:

        def take_signals() -> None:
            faulthandler.disable()
            faulthandler.enable(file, all_threads=False)

        take_signals()
        try:
            answer: object = Result(**dict(compare(take_signals))).model_dump()
        except InputError as error:
            answer = str(error)
        except KeyboardInterrupt:
            return
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        answers.send(answer)


def _crash(name: str, code: int, stack: str) -> Result:
    ending = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"ended with exit code {code}"
    message = f"The process that ran the two models {ending}, before they were compared."
    finding = Finding(step=0, node="model", op="model", phase="forward", tensor="model", check="fault", message=message)
    frames = _FRAME.findall(stack)
    finding.phase = "backward" if " in backward" in stack else "forward"
    finding.source = next((f"{file}:{line}" for file, line in frames if not _OURS.search(file)), None)
    adapter = next((each for file, _ in frames for each in ("paddle", "torch") if each in Path(file).parts), "python")
    result = Result(case=name, adapter=adapter, device="cpu", status="crash", reason=message, findings=[finding])
    result.stderr = stack[:_LONGEST] or None
    return result

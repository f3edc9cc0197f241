"""Runs scripts in a process of their own, to see which one shows the finding."""

import math
import re
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from harness.runner.settings import Settings
from harness.shrink.moves import Witness

from .script import WRONG, scripts

_RAISED = "the framework raised "
_WORDS_COMPARED = 20


@dataclass(frozen=True)
class Reproduction:
    script: str
    shows: bool | None
    """Whether it showed the finding when it ran. None if there was no time to see."""
    output: str = ""


def reproduce(witness: Witness, settings: Settings, deadline: float) -> Reproduction:
    """The first script that shows the finding, or else the most direct one. Raises `UnsupportedError` if none."""
    python, first = settings.python_for(witness.result.adapter), None
    for script in scripts(witness):
        try:
            ran = run_script(script, python, deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            return Reproduction(script, None)
        output = ran.stdout.strip() or f"exit status {ran.returncode}: {_exception(ran.stderr)}"
        if _shows(witness, ran):
            return Reproduction(script, True, output)
        first = first or Reproduction(script, False, output)
    assert first
    return first


def run_script(script: str, python: str, seconds: float) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory(prefix="parity-") as folder:
        # Converters read the source of a function from its file.
        path = Path(folder, "repro.py")
        path.write_text(script, encoding="utf-8")
        return subprocess.run(
            [python, path],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=max(seconds, 0) if math.isfinite(seconds) else None,
        )


def _shows(witness: Witness, ran: subprocess.CompletedProcess[str]) -> bool:
    """A script can also fail for a reason of its own, so its exit status is not enough."""
    if witness.finding.check != "fault":
        return ran.returncode == 1 and ran.stdout.endswith(f"{WRONG}\n")
    fault = witness.finding.fault_text
    if ran.returncode < 0:
        return signal.Signals(-ran.returncode).name in fault
    if not (ran.returncode and fault.startswith(_RAISED)):
        return False
    kind, _, message = fault.removeprefix(_RAISED).partition(": ")
    said = " ".join(ran.stderr.split())
    return f"{kind}:" in said and all(
        word.rstrip(".") in said for word in message.split()[-_WORDS_COMPARED:] if word.isalpha()
    )


def _exception(stderr: str) -> str:
    lines = stderr.strip().splitlines() or [""]
    return next((line for line in reversed(lines) if re.match(r"[\w.]+(Error|Exception)\b|Fatal", line)), lines[-1])

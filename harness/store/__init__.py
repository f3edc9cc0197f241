"""Read results files, and write a report folder without ever spoiling the one that is there."""

import json
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path

from pydantic import ValidationError

from harness.errors import InputError, unknown_name
from harness.gate import Judgement, judge
from harness.gate.merge import refuse_repeated_cells
from harness.results import FORMAT, VARYING, Run
from harness.support.staging import locked, write_files

__all__ = ["Report", "check_writable", "read_run", "render", "write_report"]

RESULTS_FILE = "results.json"
RENDERED_FILES = {"index.html": "html", "summary.md": "markdown", "junit.xml": "junit"}
# How each file has begun in every release.
_OPENINGS = {
    "index.html": re.compile(r"<!doctype html>.*<title>[^<]* · Parity report</title>", re.DOTALL),
    "summary.md": re.compile(r"## [^\w\s]+ Parity report\r?\n"),
    "junit.xml": re.compile(r'<\?xml [^>]*>\s*<testsuites name="parity" '),
}


@dataclass(frozen=True)
class Report:
    """All that a renderer is given. A renderer is a function from this to text."""

    run: Run
    judgement: Judgement
    baseline: Run | None = None
    history: Sequence[Run] = ()


def read_run(path: str | Path) -> Run:
    """Read a results file, or the one in a report folder."""
    file = Path(path)
    try:
        if file.is_dir():
            file /= RESULTS_FILE
        return _validated(json.loads(file.read_bytes()))
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise InputError(f"{file} is damaged: {place}: {first['msg']}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is damaged or is not JSON: {error}") from None
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def _validated(data: object) -> Run:
    # The version comes first, since a newer format may have changed everything else.
    if isinstance(data, dict) and isinstance(data.get("format"), int) and data["format"] > FORMAT:
        raise InputError(
            f"results format {data['format']} is newer than this version reads ({FORMAT}); upgrade parity-harness"
        )
    if not isinstance(data, dict) or data.get("format") not in range(1, FORMAT + 1) or "results" not in data:
        raise InputError(f'not a results file: it needs "format": {FORMAT} and a list of "results"')
    run = Run.model_validate(data | {"format": FORMAT})
    refuse_repeated_cells(run.results)
    if data["format"] == 1:
        _fill_in_first_causes(run)
    return run


def _fill_in_first_causes(run: Run) -> None:
    """Format 1 said only in words that a cause's number varied."""
    for finding in (finding for result in run.results for finding in result.findings):
        if finding.cause and finding.cause.endswith(VARYING):
            finding.first_cause = finding.cause.removesuffix(VARYING)


def render(
    name: str,
    run: Run,
    *,
    baseline: Run | None = None,
    history: Sequence[Run] = (),
    judgement: Judgement | None = None,
) -> str:
    """Render `run` with the renderer of that name in the `parity_harness.reports` entry points."""
    renderers = entry_points(group="parity_harness.reports")
    if name not in renderers.names:
        raise InputError(unknown_name("report format", name, renderers.names))
    text: str = renderers[name].load()(Report(run, judgement or judge(run, baseline), baseline, history))
    return text


def check_writable(out: str | Path) -> None:
    """Create the report folder and prove that it can take a report, before any work is spent on a run."""
    folder = Path(out)
    with _writing(folder), locked(folder):
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(b"\n")
        for name in (RESULTS_FILE, *RENDERED_FILES):
            if os.path.lexists(folder / name) and not _is_ours(folder / name):
                raise InputError(
                    f"cannot write the report to {folder}: {name} is there and is not part of a parity report; "
                    "choose another folder, or move it away"
                )


def _is_ours(file: Path) -> bool:
    if not file.is_file():
        return False
    if file.name in _OPENINGS:
        with file.open(encoding="utf-8", errors="replace") as stream:
            return bool(_OPENINGS[file.name].match(stream.read(4096)))
    try:
        read_run(file)
    except InputError:
        return False
    return True


def write_report(
    run: Run,
    out: str | Path,
    *,
    baseline: Run | None = None,
    history: Sequence[Run] = (),
    judgement: Judgement | None = None,
) -> None:
    """Write results.json, index.html, summary.md and junit.xml under `out`: all four, or none."""
    folder = Path(out)
    judgement = judgement or judge(run, baseline)
    texts = {
        file: render(name, run, baseline=baseline, history=history, judgement=judgement)
        for file, name in RENDERED_FILES.items()
    }
    texts[RESULTS_FILE] = run.model_dump_json() + "\n"
    with _writing(folder), locked(folder):
        check_writable(folder)
        write_files(folder, {name: text.encode() for name, text in texts.items()})


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except FileExistsError as error:
        raise InputError(f"cannot write the report to {folder}: {error.filename} is not a folder") from None
    except OSError as error:
        raise InputError(f"cannot write the report to {folder}: {error.strerror}") from None

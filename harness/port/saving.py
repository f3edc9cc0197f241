"""Write what a comparison leaves: the converted weights, and its result in a report folder."""

from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from filelock import FileLock
from safetensors import SafetensorError
from safetensors.numpy import save_file

from harness.errors import InputError
from harness.results import CaseInfo, Result, Run
from harness.store import RESULTS_FILE, read_run, write_report

from .framework import Array


def write_weights(path: Path, weights: Mapping[str, Array]) -> None:
    """In float32, unless that would lose digits."""
    narrow = {name: np.asarray(value, np.float32, order="C") for name, value in weights.items()}
    is_exact = all(np.array_equal(narrow[name], value, equal_nan=True) for name, value in weights.items())
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        save_file(
            narrow if is_exact else {name: np.asarray(value, order="C") for name, value in weights.items()},
            path,
        )
    except (OSError, SafetensorError) as error:
        raise InputError(f"cannot write the weights to {path}: {error}") from None


def add_to_report(out: Path, result: Result, info: CaseInfo, strict: bool) -> None:
    """Add the result to those already in the folder, in place of an earlier one of the same name."""
    with FileLock(out / ".results.lock"):
        exists = (out / RESULTS_FILE).exists()
        run = read_run(out) if exists else Run(started=datetime.now(UTC).isoformat(timespec="seconds"), strict=strict)
        run.results = [*(other for other in run.results if other.cell != result.cell), result]
        run.cases[result.case] = info
        run.adapters += [result.adapter] * (result.adapter not in run.adapters)
        write_report(run, out)

"""What a run records about where it ran."""

import os
import platform
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from pydantic import JsonValue

from harness.ops import CLIPS, OPS, RULES, SCHEDULES
from harness.ops.rule import listed_name
from harness.results import Run
from harness.support.text import printable

from .settings import Settings

# Variables by which libraries pick kernels, precision or devices.
_VARIABLES = re.compile(
    r"FLAGS_|ATEN_|CUBLAS_|CUDA_VISIBLE_DEVICES|NVIDIA_TF32_OVERRIDE|DNNL_|ONEDNN_|MKL_(?!NUM_THREADS)|NPY_"
    r"|CUPY_TF32|OPENBLAS_CORETYPE|TORCH(INDUCTOR|DYNAMO)?_(?!CACHE_DIR|HOME)|PARITY_(?!CACHE_DIR)"
)


def describe_environment(settings: Settings, device: str) -> dict[str, JsonValue]:
    """All but the frameworks' own versions and flags, which each result carries."""
    environment: dict[str, JsonValue] = {name: version(name) for name in ("parity-harness", "numpy", "scipy")}
    environment |= {
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.release()} {platform.machine()}",
        "processor": _processor(),
        "device": device,
        "threads": settings.threads,
    }
    if variables := {name: printable(value) for name, value in sorted(os.environ.items()) if _VARIABLES.match(name)}:
        environment["variables"] = dict(variables)
    if settings.pythons:
        environment["interpreters"] = dict(settings.pythons)
    return environment


def new_run(settings: Settings, adapters: Sequence[str], device: str, strict: bool) -> Run:
    """A run that starts now, and has no cases yet."""
    return Run(
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        strict=strict,
        environment=describe_environment(settings, device),
        adapters=list(adapters),
        catalogue=[listed_name(table[name]) for table in (OPS, RULES, SCHEDULES, CLIPS) for name in sorted(table)],
    )


def required_names(named: Sequence[str], device: str) -> list[str]:
    """For `Run.required`: the adapters that the user named, and a device that a machine may lack."""
    return list(named) if device == "cpu" else [f"{label}/{device}" for label in named] or [device]


def _processor() -> str:
    details = Path("/proc/cpuinfo")
    found = details.exists() and re.search(r"^model name\s*: (.+)", details.read_text(), re.MULTILINE)
    return found[1] if found else platform.machine()

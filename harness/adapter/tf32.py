"""Switches for TF32 that a library reads once from the environment, and that no case can therefore set."""

import os

from harness.case.model import Case
from harness.errors import SkippedError

__all__ = ["OVERRIDE", "is_overridden", "is_switched_on"]

OVERRIDE = "NVIDIA_TF32_OVERRIDE"
"""At 0, cuBLAS and cuDNN use no TF32, whatever a framework asks of them."""


def is_switched_on(variable: str, case: Case) -> bool:
    """Whether the variable is set, and not to 0. A case that does not allow TF32 is then skipped."""
    is_on = os.environ.get(variable, "") not in ("", "0")
    if is_on and not case.tf32:
        raise SkippedError(f"{variable} is set, and the case does not ask for TF32; unset it")
    return is_on


def is_overridden() -> bool:
    return os.environ.get(OVERRIDE) == "0"

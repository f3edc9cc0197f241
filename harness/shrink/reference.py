"""What a case's tensors hold, by the project's own kernels."""

import dataclasses
from collections.abc import Iterator
from contextlib import closing

import numpy as np

from harness.adapter import Case
from harness.adapter.driver import CaseStep, Driver
from harness.adapter.registry import load_adapter


def own_steps(case: Case, last_step: int) -> Iterator[CaseStep]:
    """The steps up to this one. Modes and loader processes change no value, so they are left out."""
    stages = tuple(
        dataclasses.replace(stage, mode=None, loader=stage.loader and dataclasses.replace(stage.loader, workers=0))
        for stage in case.stages
    )
    driver = Driver(dataclasses.replace(case, stages=stages), load_adapter("dygraph"), "cpu")
    with closing(driver.steps(recorded=True)) as case_steps:
        for _ in range(last_step + 1):
            # An infinity is often the very point of the case.
            with np.errstate(all="ignore"):
                case_step = next(case_steps)
            yield case_step

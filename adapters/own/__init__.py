"""The adapters of the project's own engine. They use its public API only."""

import sys
from collections.abc import Collection, Mapping
from importlib.metadata import version
from typing import ClassVar

from pydantic import JsonValue

from harness.adapter import EXECUTION_FEATURES, FEATURES, Adapter, Case, Job, Trainer, UnsupportedError, tf32
from harness.adapter.ops import OPS, RULES
from harness.engine import Place, gpu_count

from .dygraph import ConvertedTrainer, EagerTrainer
from .static import StaticTrainer

__all__ = ["Dygraph", "Static", "ToStatic"]


class Dygraph(Adapter):
    framework = "harness"
    siblings: ClassVar[Mapping[str, str]] = {
        "dygraph": "dygraph",
        "static": "static",
        "to_static": "to-static",
    }
    features = FEATURES | EXECUTION_FEATURES

    @property
    def ops(self) -> Collection[str]:
        return OPS

    @property
    def optimizers(self) -> Collection[str]:
        return RULES

    def version(self) -> str:
        return version("parity-harness")

    def prepare(self, case: Case, device: str) -> dict[str, JsonValue]:
        if device == "cpu":
            return {}
        gpu_count()
        if "bfloat16" in case.half_dtypes and int(sys.modules["cupy"].__version__.partition(".")[0]) < 14:
            raise UnsupportedError("CuPy has bfloat16 from version 14 on")
        asked = [tf32.is_switched_on(variable, case) for variable in ("CUPY_TF32", tf32.OVERRIDE)]
        return {"tf32": any(asked) and not tf32.is_overridden()}

    def places(self, job: Job) -> list[Place]:
        """One for each of the stage's places. With too few GPUs, some share one."""
        count = job.stage.places if job.device == "cpu" else gpu_count()
        return [Place(job.device, index % count) for index in range(job.stage.places)]

    def start(self, job: Job) -> Trainer:
        return EagerTrainer(job, self.places(job))


class Static(Dygraph):
    mode = "static"
    twin = "dygraph"

    def start(self, job: Job) -> Trainer:
        return StaticTrainer(job, self.places(job))


class ToStatic(Dygraph):
    mode = "to_static"
    default = False

    def start(self, job: Job) -> Trainer:
        return ConvertedTrainer(job, self.places(job))

"""The PyTorch adapters. PyTorch is imported only when one is used."""

import importlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

from pydantic import JsonValue

from harness.adapter import EXECUTION_FEATURES, FEATURES, Adapter, Case, Job, Scene, SkippedError, Trainer, tf32
from harness.adapter.draft import Draft
from harness.adapter.ops import RULES

from .rows import ROWS
from .script import EagerScript, GraphScript


class Eager(Adapter):
    framework = "torch"
    install = 'pip install "torch>=2.9"'
    oldest_version = "2.9"
    siblings: ClassVar[Mapping[str, str]] = {
        "dygraph": "torch",
        "static": "torch-export",
        "to_static": "torch-export",
    }
    features = FEATURES | EXECUTION_FEATURES
    trainer: ClassVar[str] = "EagerTrainer"

    @property
    def ops(self) -> Collection[str]:
        return ROWS

    @property
    def optimizers(self) -> Collection[str]:
        return RULES

    def version(self) -> str:
        import torch

        return str(torch.__version__)

    def prepare(self, case: Case, device: str) -> dict[str, JsonValue]:
        import torch

        from . import cuda

        flags: dict[str, JsonValue] = {"threads": torch.get_num_threads()}
        if device == "cpu":
            return flags
        if not torch.cuda.is_available():
            raise SkippedError(f"PyTorch {torch.__version__} finds no CUDA device")
        uses_tf32 = tf32.is_switched_on(tf32.OVERRIDE, case) or (case.tf32 and not tf32.is_overridden())
        cuda.set_flags(case.tf32)
        if case.on(device).half_dtypes:
            flags["reduced_precision_reductions"] = False
        return flags | {"tf32": uses_tf32, "cudnn_deterministic": True, "gpu": torch.cuda.get_device_name()}

    def start(self, job: Job) -> Trainer:
        from harness.adapter.ranks import Ranks

        from .parallel import Gloo

        trainer: type = getattr(importlib.import_module(f"{__name__}.modes"), self.trainer)
        started: Trainer = Ranks(Gloo(trainer), job) if job.stage.places > 1 else trainer(job)
        return started

    def script(self, scene: Scene) -> str:
        return EagerScript(scene).text()

    def translate(self, model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], training: bool | None) -> Draft:
        from .importing import translate

        return translate(model, args, kwargs, training)


class Export(Eager):
    mode = "to_static"
    default = False
    trainer = "ExportTrainer"

    def script(self, scene: Scene) -> str:
        return GraphScript(scene, "torch.export.export(model, ({},)).module()").text()


class Compile(Eager):
    mode = "to_static"
    default = False
    trainer = "CompileTrainer"

    def script(self, scene: Scene) -> str:
        return GraphScript(scene, "torch.compile(model, fullgraph=True, dynamic=False)").text()

"""The Paddle adapters. Paddle is imported only when one is used."""

import os
from collections.abc import Collection, Mapping
from typing import ClassVar

from pydantic import JsonValue

from harness.adapter import FEATURES, Adapter, Case, Job, Scene, SkippedError, Trainer, tf32
from harness.adapter.ranks import Ranks

from .optimizers import STATE_NAMES
from .parallel import Gloo
from .rows import ROWS
from .script import DygraphScript, SotScript
from .settings import WithSettings, import_paddle, uses_onednn
from .static_script import StaticScript

__all__ = ["Dygraph", "Sot", "Static", "ToStatic"]


class Dygraph(Adapter):
    framework = "paddle"
    install = 'pip install "paddlepaddle>=3.1" setuptools'
    oldest_version = "3.1"
    siblings: ClassVar[Mapping[str, str]] = {
        "dygraph": "paddle",
        "static": "paddle-static",
        "to_static": "paddle-to-static",
    }
    # Paddle's autocast and loss scaling do nothing on the CPU, and follow other lists of ops on CUDA.
    features = FEATURES | {"bfloat16", "channels_last", "float16", "foreach", "strided"}
    constants = "float32"
    trainer: ClassVar[str] = "modes:DygraphTrainer"

    @property
    def ops(self) -> Collection[str]:
        return ROWS

    @property
    def optimizers(self) -> Collection[str]:
        return STATE_NAMES

    def version(self) -> str:
        return str(import_paddle().__version__)

    def prepare(self, case: Case, device: str) -> dict[str, JsonValue]:
        paddle = import_paddle()
        flags: dict[str, JsonValue] = {"onednn": uses_onednn()}
        if device == "cpu":
            return flags
        if not paddle.device.is_compiled_with_cuda():
            raise SkippedError(f"this build of Paddle {paddle.__version__} has no CUDA")
        if not paddle.device.cuda.device_count():
            raise SkippedError(f"Paddle {paddle.__version__} finds no CUDA device")
        # Paddle's own flags for TF32 reach neither a convolution's gradients nor recurrent layers.
        if not (uses_tf32 := tf32.is_switched_on(tf32.OVERRIDE, case)):
            os.environ[tf32.OVERRIDE] = "0"
        paddle.set_flags({"FLAGS_cudnn_deterministic": True})
        gpu = paddle.device.cuda.get_device_name()
        return flags | {"tf32": uses_tf32, "cudnn_deterministic": True, "gpu": gpu}

    def start(self, job: Job) -> Trainer:
        return Ranks(Gloo(self.trainer, job), job) if job.stage.places > 1 else WithSettings(self.trainer, job)

    def script(self, scene: Scene) -> str:
        return DygraphScript(scene).text()


class Static(Dygraph):
    mode = "static"
    default = False
    features = Dygraph.features - {"channels_last", "strided"}
    trainer = "static_trainer:StaticTrainer"

    def script(self, scene: Scene) -> str:
        return StaticScript(scene).text()


class ToStatic(Dygraph):
    mode = "to_static"
    default = False
    trainer = "modes:ToStaticTrainer"

    def script(self, scene: Scene) -> str:
        return DygraphScript(scene, "paddle.jit.to_static(model, full_graph=True)").text()


class Sot(ToStatic):
    trainer = "sot:SotTrainer"

    def script(self, scene: Scene) -> str:
        return SotScript(scene, "paddle.jit.to_static(model, full_graph=False)").text()

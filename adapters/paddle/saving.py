"""Paddle's saved files. What one mode writes, every other mode reads."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import paddle

from harness.adapter import Job, Save
from harness.adapter.layers import Weights

PARAMETERS = "state.pdparams"
OPTIMIZERS = "state.pdopt"
SCHEDULE = "LR_Scheduler"
KEEP_INPUTS = {"skip_prune_program": True}
"""The graph is pruned already, and Paddle would refuse a dropout mask that eval mode does not read."""
_PREFIX = "model"
_PROGRAM, _WEIGHTS = ".json", ".pdiparams"
_PATHS = "paths.map"


def write_paths(folder: Path, weights: Weights, paths: Iterable[str]) -> None:
    """Paddle names a parameter by a counter, so the weight that each name stands for is saved too."""
    names = {path: ([part.name for part in weights.tensors[path]], weights.transposed[path]) for path in paths}
    (folder / _PATHS).write_text(json.dumps(names))


def read_paths(folder: Path) -> dict[str, tuple[list[str], bool]]:
    """For each saved weight, the names of its parts and whether they are transposed."""
    paths: dict[str, tuple[list[str], bool]] = json.loads((folder / _PATHS).read_text())
    return paths


def model_prefix(folder: Path) -> str:
    return str(folder / _PREFIX)


def name_files(folder: Path, save: Save) -> None:
    """Paddle saves under one prefix, and loads files of any name."""
    for suffix, name in ((_PROGRAM, save.program_file), (_WEIGHTS, save.parameters_file)):
        written = folder / f"{_PREFIX}{suffix}"
        if name and written.exists():
            written.rename(folder / f"{name}{suffix}")


def file_names(save: Save) -> dict[str, str]:
    return {
        "model_filename": f"{save.program_file or _PREFIX}{_PROGRAM}",
        "params_filename": f"{save.parameters_file or _PREFIX}{_WEIGHTS}",
    }


def input_name(position: int) -> str:
    return f"input{position}"


def input_specs(job: Job, names: Sequence[str]) -> list[Any]:
    """A saved model takes a batch of any size."""
    specs = []
    for position, name in enumerate(names):
        spec = job.case.specs[name]
        shape = [None, *spec.shape[1:]] if job.case.inputs[name].batched else list(spec.shape)
        specs.append(
            paddle.static.InputSpec(shape, spec.dtype, input_name(position), not job.case.inputs[name].requires_grad)
        )
    return specs


def load_program(folder: Path, save: Save, executor: Any) -> tuple[Any, Any]:
    """In static mode: a saved program, open to more ops, and its output. Its weights go to the scope."""
    program, _, (output,) = paddle.static.load_inference_model(str(folder), executor, **file_names(save))
    block = program.global_block()
    for op in block.ops:
        if op.name() == "pd_op.fetch":
            block.remove_op(op)
    return program, output


class LoadedModel(paddle.nn.Layer):  # type: ignore[misc]
    """What `jit.load` gives, with its parameters under the names that they were saved with."""

    def __init__(self, folder: Path, save: Save) -> None:
        super().__init__()
        self.loaded = paddle.jit.load(str(folder), **file_names(save))
        renamed = self.loaded._persistable_var_name_dict
        self.by_saved_name = {name: getattr(self.loaded, attribute) for name, attribute in renamed.items()}

    def forward(self, *inputs: Any) -> Any:
        # A parent's `train()` sets the flag of its sublayers, and a loaded layer does not read that flag.
        if self.training:
            self.loaded.train()
        else:
            self.loaded.eval()
        return self.loaded(*inputs)

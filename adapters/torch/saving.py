"""A model saved without its source, through `torch.export`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from harness.adapter import Save

_PATHS = "paths.json"
_MODES = {True: "train", False: "eval"}


def _program_file(folder: Path, save: Save, training: bool) -> Path:
    return folder / f"{save.program_file or 'model'}.{_MODES[training]}.pt2"


def save_model(
    model: Any,
    examples: Sequence[Any],
    dynamic: Sequence[bool],
    tensors: Mapping[str, Any],
    folder: Path,
    save: Save,
) -> None:
    """An exported program is fixed in train or eval mode, so one of each is written."""
    shapes = tuple({0: torch.export.Dim.AUTO} if varies else None for varies in dynamic)
    for training in _MODES:
        program = torch.export.export(model.train(training), tuple(examples), dynamic_shapes=shapes)
        torch.export.save(program, _program_file(folder, save, training))
    names = {id(tensor): name for name, tensor in model.state_dict(keep_vars=True).items()}
    (folder / _PATHS).write_text(json.dumps({path: names[id(tensor)] for path, tensor in tensors.items()}))
    if save.parameters_file:
        torch.save(model.state_dict(), folder / save.parameters_file)


class LoadedModel(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, folder: Path, save: Save) -> None:
        super().__init__()
        self.in_train, self.in_eval = (torch.export.load(_program_file(folder, save, mode)).module() for mode in _MODES)
        if save.parameters_file:
            self.in_train.load_state_dict(torch.load(folder / save.parameters_file))
        state = self.in_train.state_dict(keep_vars=True)
        self.in_eval.load_state_dict(state, assign=True)
        self.tensors = {path: state[name] for path, name in json.loads((folder / _PATHS).read_text()).items()}

    def train(self, mode: bool = True) -> "LoadedModel":
        self.training = mode
        return self

    def forward(self, *inputs: Any) -> Any:
        return (self.in_train if self.training else self.in_eval)(*inputs)[0]

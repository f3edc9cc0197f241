"""What `parity port` and `parity import` share: loading a user's model, and its example inputs."""

import importlib
import importlib.util
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import click

from harness.errors import InputError, unknown_name

input_option = click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="SPEC",
    help="An argument of the model: a shape such as 2,3,32,32; 2,16:100 for integers below 100; "
    "or a .npy file. Repeatable.",
)
mode_option = click.option(
    "--mode", type=click.Choice(["train", "eval"]), help="By default a model stays in the mode it is in."
)

_KEYS = ("model", "inputs", "targets", "batches", "loss", "optimizer", "pairs")


def _module(source: str) -> ModuleType:
    if not source.endswith(".py"):
        sys.path.insert(0, str(Path.cwd()))
        return importlib.import_module(source)
    path = Path(source).resolve()
    name = f"_parity_{path.stem}_{abs(hash(path))}"
    if name not in sys.modules:
        specification = importlib.util.spec_from_file_location(name, path)
        assert specification and specification.loader
        # As for a script, the file's neighbours can be imported.
        sys.path.insert(0, str(path.parent))
        sys.modules[name] = importlib.util.module_from_spec(specification)
        specification.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def load(target: str) -> dict[str, Any]:
    """Run `FILE.py:NAME` or `MODULE:NAME`, which gives a model or a mapping with one under `model`."""
    source, _, name = target.rpartition(":")
    if not source or not name:
        raise InputError(f"expected FILE.py:FUNCTION or MODULE:FUNCTION, but got {target!r}")
    if source.endswith(".py") and not Path(source).is_file():
        raise InputError(f"{source} is not a file")
    try:
        module = _module(source)
        made = getattr(module, name, None)
        if callable(made) and (isinstance(made, type) or not hasattr(made, "forward")):
            made = made()
    except Exception as error:
        raise InputError(f"{target} raised {type(error).__name__}: {error}") from error
    if not hasattr(module, name):
        public = [attribute for attribute in vars(module) if not attribute.startswith("_")]
        raise InputError(f"in {source}: {unknown_name('function', name, public)}")
    if isinstance(made, tuple) and len(made) == 2:
        return {"model": made[0], "inputs": made[1]}
    given = dict(made) if isinstance(made, Mapping) else {"model": made}
    for key in given:
        if key not in _KEYS:
            raise InputError(f"{target} returned an {unknown_name('key', key, _KEYS)}")
    if given.get("model") is None:
        raise InputError(f"{target} returned no model")
    return given


def example_inputs(specifications: Sequence[str]) -> tuple[Any, ...]:
    import numpy as np

    rng = np.random.default_rng(0)
    arrays = []
    for text in specifications:
        match = re.fullmatch(r"([1-9]\d*(?:[,x][1-9]\d*)*)(?::([1-9]\d*))?", text)
        try:
            if match is None:
                arrays.append(np.load(text))
            else:
                shape = tuple(map(int, re.split("[,x]", match[1])))
                arrays.append(
                    rng.integers(int(match[2]), size=shape) if match[2] else rng.standard_normal(shape, np.float32)
                )
        except (OSError, ValueError, EOFError, MemoryError) as error:
            raise InputError(f"--input {text} is neither a usable shape nor a .npy file: {error}") from None
    return tuple(arrays)

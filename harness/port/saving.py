"""Writes the converted weights."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save

from harness.errors import InputError
from harness.ops.arrays import HostArray
from harness.support import staging


def write_weights(path: Path, weights: Mapping[str, HostArray]) -> None:
    """In float32, unless that would lose digits."""
    narrow = {name: np.asarray(value, np.float32, order="C") for name, value in weights.items()}
    is_exact = all(np.array_equal(narrow[name], value, equal_nan=True) for name, value in weights.items())
    try:
        arrays = narrow if is_exact else {name: np.asarray(value, order="C") for name, value in weights.items()}
        staging.write_file(path, save(arrays))
    except (OSError, SafetensorError) as error:
        raise InputError(f"cannot write the weights to {path}: {error}") from None

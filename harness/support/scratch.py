"""Temporary folders that are removed even if the worker that made them is killed."""

import os

VARIABLE = "PARITY_SCRATCH"


def scratch_folder() -> str | None:
    """The `dir` to give to `tempfile`. In a worker it is a folder that the parent removes."""
    return os.environ.get(VARIABLE)

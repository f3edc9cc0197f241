"""Starts the recorder in every Python that a command launches. It is copied to a temporary `sitecustomize.py`."""

import importlib
import importlib.util
import os
import sys


def _start() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))  # noqa: PTH100, PTH120
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    # Only this package is loaded, and not the others that are installed beside it.
    package = os.environ.get("PARITY_RECORDER_PACKAGE")
    if package and (spec := importlib.util.spec_from_file_location("parity_recorder", package)) and spec.loader:
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        importlib.import_module("parity_recorder.attaching").record_frameworks(folder)
    # The environment may have a sitecustomize of its own, which this one hides.
    ours = sys.modules.pop("sitecustomize")
    if importlib.util.find_spec("sitecustomize"):
        importlib.import_module("sitecustomize")
    sys.modules.setdefault("sitecustomize", ours)


if __name__ == "sitecustomize":
    _start()

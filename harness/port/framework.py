"""Finds the framework of a user's model."""

import sys
from importlib.metadata import entry_points

from harness.adapter.models import Model
from harness.adapter.registry import adapter_names, load_adapter, require_supported
from harness.errors import InputError

GROUP = "parity_harness.frameworks"


def model_class(model: object) -> type[Model]:
    """The `Model` of the framework whose class this model derives from."""
    frameworks = entry_points(group=GROUP)
    for base in type(model).__mro__:
        package = base.__module__.partition(".")[0]
        if package in frameworks.names and callable(model):
            if package in adapter_names():
                require_supported(load_adapter(package), getattr(sys.modules[package], "__version__", None))
            found: type[Model] = frameworks[package].load()
            return found
    names = " or ".join(sorted(frameworks.names))
    raise InputError(f"expected a {names} model, but got {type(model).__name__}")

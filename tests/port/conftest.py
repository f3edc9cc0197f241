import importlib.util

import pytest

HAS_FRAMEWORKS = all(map(importlib.util.find_spec, ("torch", "paddle")))


@pytest.fixture(autouse=True)
def _seeded():
    if HAS_FRAMEWORKS:
        importlib.import_module("support.port_models").seed()

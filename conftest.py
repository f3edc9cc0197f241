"""The cases under cases/ become tests through the plug-in in parity_pytest."""

import pytest


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "nightly: too slow for every change; select it with -m nightly")

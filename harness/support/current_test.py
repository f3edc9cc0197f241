"""The test that pytest is running in this process."""

import os


def current_test() -> str:
    """Its node id, or nothing outside a test."""
    return os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]

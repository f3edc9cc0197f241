"""The cases under cases/ become tests through the plug-in in parity_pytest."""

import gc
import os

import pytest

# Each core has a test process already. More threads would only spin while they wait for one.
for _variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(_variable, "1")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "nightly: too slow for every change; select it with -m nightly")


def pytest_collection_finish() -> None:
    # As in a worker. Or else each full collection of garbage walks through all that the frameworks have imported.
    gc.collect()
    gc.freeze()

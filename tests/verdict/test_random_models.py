import pytest

from harness.adapter.registry import load_adapter
from harness.fuzz.models import random_case
from harness.verdict import judge


@pytest.mark.parametrize("adapter", ["dygraph", "static", "to-static"])
def test_the_projects_executors_pass_random_models(adapter):
    results = [judge(random_case(seed), load_adapter(adapter)) for seed in range(100)]
    assert [(result.case, result.reason) for result in results if result.status != "pass"] == []

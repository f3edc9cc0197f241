"""Versions outside the supported range."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from harness import check_parity
from harness.adapter.registry import OldFrameworkError, load_adapter, require_supported
from support.projects import PATIENCE

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
MESSAGE = "elsewhere 0.9 is too old: the adapter elsewhere needs 1.0 or newer; run: pip install elsewhere"


@pytest.fixture
def outdated(project):
    (project.site / "elsewhere.py").write_text("VERSION = '0.9'")
    project.load("first", "second", "third")
    return project


def test_a_run_ends_with_one_message(outdated):
    ran = outdated.run("--adapters", "elsewhere", "-j1")
    assert (ran.exit_code, ran.output) == (2, f"Error: {MESSAGE}\n")


def test_under_pytest_one_test_fails_and_the_projects_own_still_run(outdated):
    (outdated.root / "test_own.py").write_text("def test_own(): pass")
    (outdated.root / "pytest.ini").write_text("[pytest]\nparity_adapters = elsewhere\n")
    outdated.environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    with outdated.spawn("-p", "parity", module="pytest") as process:
        output = process.communicate(timeout=PATIENCE)[0]
    assert "1 failed, 1 passed, 2 skipped" in output
    assert MESSAGE in output


def test_a_port_is_not_compared(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch, "__version__", "2.8.0+cpu")
    with pytest.raises(OldFrameworkError, match=r"torch 2\.8\.0\+cpu is too old"):
        check_parity(torch.nn.Tanh(), torch.nn.Tanh(), torch.ones(2))


@pytest.mark.parametrize(
    ("name", "old", "supported"),
    [("torch", "2.8.1", ["2.9.0a0+git1f2e", "2.10.0", "3.0"]), ("paddle", "3.0.0", ["3.1.0", "0.0.0"])],
)
def test_the_extras_ask_for_what_the_adapters_need(name, old, supported):
    adapter = load_adapter(name)
    assert Requirement(PROJECT["optional-dependencies"][name][0]).specifier == f">={adapter.oldest_version}"
    for version in supported:
        require_supported(adapter, version)
    with pytest.raises(OldFrameworkError):
        require_supported(adapter, old)


def test_pip_refuses_a_python_that_paddle_has_no_wheel_for():
    pythons = ["3.10.13", "3.11.0", "3.12.1", "3.13.9", "3.14.0"]
    assert list(SpecifierSet(PROJECT["requires-python"]).filter(pythons)) == pythons[1:4]

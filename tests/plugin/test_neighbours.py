"""Other people's projects, in which we happen to be installed."""

import pytest

import parity_pytest
from parity_pytest.folders import holds_a_case
from support.projects import CASE, PATIENCE

OWN_TEST = """\
import sys
import harness

def test_own():
    assert harness.MINE
    assert not {"numpy", "pydantic"} & set(sys.modules)
"""


def run_pytest(project):
    project.environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    project.environment.pop("PYTEST_ADDOPTS", None)
    with project.spawn("-p", "parity", module="pytest") as process:
        output = process.communicate(timeout=PATIENCE)[0]
    return process.returncode, output


@pytest.mark.parametrize("folder", [".", "tests"])
def test_a_project_keeps_its_own_harness_and_cases_and_is_told_of_a_clash_with_ours(project, folder):
    (project.root / folder).mkdir(exist_ok=True)
    (project.root / folder / "harness.py").write_text("MINE = True\n")
    (project.root / folder / "test_own.py").write_text(OWN_TEST)
    project.write("prompt", text="model: gpt-4\ninputs: {q: hi}\n")
    status, output = run_pytest(project)
    assert (status, " 1 passed in " in output) == (0, True), output
    project.write("ours")
    (project.root / "pytest.ini").write_text("[pytest]\nparity_adapters = elsewhere\n")
    status, output = run_pytest(project)
    assert (status, "harness.py has the name `harness`" in output) == (1, True), output


@pytest.mark.parametrize(
    "text",
    [
        "model: gpt-4\ninputs: {q: hi}\n",
        "model: resnet50\ninputs: {image: {shape: [1, 3, 224, 224]}}\n",
        "model: calculator\nop: add\ninputs: [1, 2]\n",
        "model: [small, large]\ninputs: {q: hi}\nexpected: {shape: round}\n",
        "model: {{ name }\ninputs: x\n",
    ],
)
def test_another_tool_s_file_is_not_a_case(tmp_path, text):
    (tmp_path / "a.yaml").write_text(text)
    assert not holds_a_case(tmp_path)


@pytest.mark.parametrize(
    ("right", "typo"),
    [("model:", "modle:"), ("inputs:", "input:"), ("op:", "type:"), ("shape:", "shap:"), ("3]}", "3}"), ("tanh", "x")],
)
def test_a_case_with_a_typo_is_still_one(tmp_path, right, typo):
    (tmp_path / "a.yaml").write_text(CASE.replace(right, typo))
    assert holds_a_case(tmp_path)


def test_under_an_old_pytest_nothing_is_registered_and_cases_get_a_message(project, monkeypatch):
    monkeypatch.setattr(pytest, "__version__", "6.2.5")
    (project.root / "pytest.ini").write_text("[pytest]\n")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    config = pytest.Config.fromdictargs({}, ["-p", "parity"])
    try:
        parity_pytest.pytest_configure(config)
        assert not config.pluginmanager.has_plugin("parity-hooks")
        project.write("a")
        with pytest.raises(pytest.UsageError, match="need pytest 7 or newer"):
            parity_pytest.pytest_configure(config)
    finally:
        config._ensure_unconfigure()
    # pytest checks the arguments of each hook in the module as it loads it, and these two never changed.
    assert {name for name in vars(parity_pytest) if name.startswith("pytest_")} == {
        "pytest_addoption",
        "pytest_configure",
    }

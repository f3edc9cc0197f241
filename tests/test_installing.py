"""The product as a user gets it: from a wheel or a git URL, run in an empty folder."""

import configparser
import importlib.util
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
RANKS = """
inputs: {x: {shape: [2, 3]}}
model: [{op: linear, out_features: 1}, mean]
train: {steps: 1, optimizer: sgd, places: 2}
"""
SCRIPT = """
import torch
torch.manual_seed(0)
model = torch.nn.Linear(3, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
model(torch.ones(2, 3)).sum().backward()
optimizer.step()
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_every_package_is_listed():
    found = {
        ".".join([name, *marker.parent.relative_to(ROOT / folder).parts])
        for name, folder in PROJECT["package-dir"].items()
        for marker in (ROOT / folder).rglob("__init__.py")
    }
    assert found == set(PROJECT["packages"])


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.nightly)])
def test_an_installed_copy_runs_its_own_suite(tmp_path, source):
    clone, site, empty = tmp_path / "clone", tmp_path / "site", tmp_path / "empty"
    empty.mkdir()
    for name in (*PROJECT["package-dir"].values(), "pyproject.toml", "README.md", "LICENSE"):
        clone.mkdir(exist_ok=True)
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, clone / name)
    pip = (sys.executable, "-m", "pip", "--disable-pip-version-check")
    offline = ("--no-deps", "--no-build-isolation", "--no-index")
    if source == "wheel":
        run(*pip, "wheel", *offline, "--wheel-dir", tmp_path, clone)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        (clone / ".gitignore").write_text("__pycache__\n")
        for git in (
            ("init",),
            ("add", "."),
            ("-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "test"),
        ):
            run("git", *git, cwd=clone)
        requirement = f"git+{clone.as_uri()}"
    run(*pip, "install", *offline, "--target", site, requirement)
    environment = os.environ | {"PYTHONPATH": str(site)}
    run(
        sys.executable,
        site / "bin/parity",
        "run",
        "--adapters",
        "static",
        "--tags",
        "basics",
        "-j1",
        cwd=empty,
        env=environment,
    )
    report = empty / "parity-report/results.json"
    results = json.loads(report.read_text())
    assert {result["status"] for result in results["results"]} == {"pass"}
    assert all(Path(case["path"]).is_relative_to(site) for case in results["cases"].values())
    assert "digits_cnn" in (empty / "parity-report/index.html").read_text()
    files = {path.relative_to(site / "parity_cases") for path in (site / "parity_cases").rglob("*.yaml")}
    assert files == {path.relative_to(ROOT / "cases") for path in (ROOT / "cases").rglob("*.yaml")}
    if source == "wheel" and importlib.util.find_spec("torch"):
        # Ranks come from a fork server, which has to find the installed copy too.
        (empty / "ranks.yaml").write_text(RANKS)
        run(sys.executable, "-m", "harness", "run", "ranks.yaml", "--adapters", "torch", cwd=empty, env=environment)
        assert [each["status"] for each in json.loads(report.read_text())["results"]] == ["pass"]
    if importlib.util.find_spec("torch"):
        (empty / "train.py").write_text(SCRIPT)
        parity, script = (sys.executable, site / "bin/parity"), (sys.executable, "train.py")
        run(*parity, "audit", "--steps", 1, "--save", "golden.parity", "--", *script, cwd=empty, env=environment)
        assert "pass" in run(
            *parity, "diff", "--steps", 1, "golden.parity", shlex.join(script), cwd=empty, env=environment
        )


def test_a_gpu_run_needs_only_what_pypi_has():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    names = {extra: [Requirement(each).name for each in needs] for extra, needs in extras.items()}
    assert (names["cuda"], names["cuda12"], names["cuda13"]) == (["cupy-cuda12x"], ["cupy-cuda12x"], ["cupy-cuda13x"])
    tox = configparser.ConfigParser()
    tox.read(ROOT / "tox.ini")
    environment = tox["testenv:cuda"]
    assert [names[extra] for extra in environment["extras"].split(", ")] == [["torch"], ["cupy-cuda13x"]]
    assert "deps" not in environment
    assert set(re.findall(r"\[adapters\](\w+)", environment["commands"])) == {"engine", "torch"}

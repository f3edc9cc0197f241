"""The pytest plug-in, which makes each YAML case a test for each adapter and device.

pytest loads this module in every project, whatever its own version. So it imports nothing of ours but itself until it
meets a case, least of all `harness`, which may be the name of a module of the project's.
"""

from __future__ import annotations

import os
from pathlib import Path

import pytest

from .folders import holds_a_case, yaml_files

_DEFAULT_FOLDER = "cases"
_UNSET = ["<unset>"]
"""Before pytest 8, a list's default cannot be None."""
_OLDEST_PYTEST = 7

# Each is an option --parity-NAME, and a setting parity_NAME that the option overrides.
_SETTINGS = {
    "adapters": ("A,B", "the adapters to run (default: those of `parity run`)"),
    "devices": ("A,B", "cpu, cuda or both (default: cpu)"),
    "data-dir": ("DIR", "where to look for data that is not beside its case"),
    "timeout": ("SECONDS", "how long a case may go without progress"),
    "threads": ("N", "the threads of each worker (default: 1)"),
    "memory-limit": ("SIZE", "for each worker, as in 800M or 4G"),
    "report": ("DIR", "write one report of all the cases here"),
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("parity", "parity-harness cases")
    for name, (metavar, purpose) in _SETTINGS.items():
        group.addoption(f"--parity-{name}", metavar=metavar, help=purpose)
        parser.addini(f"parity_{name.replace('-', '_')}", purpose)
    known, python = "more known differences", "an interpreter for the adapters A@NAME"
    strict = "count known differences as failures"
    group.addoption("--parity-known", action="append", metavar="FILE", help=known)
    group.addoption("--parity-python", action="append", metavar="NAME=PATH", help=python)
    group.addoption("--parity-strict", action="store_true", help=strict)
    parser.addini("parity_known", known, type="args")
    parser.addini("parity_python", python, type="args")
    parser.addini("parity_strict", strict, type="bool")
    parser.addini("parity_cases", f"the folders of cases (default: {_DEFAULT_FOLDER})", type="args", default=_UNSET)
    parser.addini(
        "parity_tag_adapters",
        "lines `TAG: A,B`: run cases with that tag on those adapters only",
        type="linelist",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("help", False):
        return
    folders = _folders(config)
    if not folders:
        names = (name.replace("-", "_") for name in (*_SETTINGS, "known", "python", "strict"))
        given = [key for key in (f"parity_{name}" for name in names) if config.getoption(key) or config.getini(key)]
        if given and config.getini("parity_cases"):
            raise pytest.UsageError(f"{given[0]} is set, but there is no case: name their folders in parity_cases")
    elif int(pytest.__version__.partition(".")[0]) < _OLDEST_PYTEST:
        raise pytest.UsageError(
            f"the parity-harness cases in {folders[0]} need pytest {_OLDEST_PYTEST} or newer, not "
            f"{pytest.__version__}. Upgrade it, or run them with `parity run` and pytest with `-p no:parity`"
        )
    else:
        from .hooks import Hooks

        config.pluginmanager.register(Hooks(config, folders), "parity-hooks")


def _folders(config: pytest.Config) -> list[Path]:
    file = getattr(config, "inipath", None)
    base = Path(file.parent if file else getattr(config, "rootpath", None) or str(vars(config)["rootdir"]))
    named = config.getini("parity_cases")
    if named == _UNSET:
        return [base / _DEFAULT_FOLDER] if holds_a_case(base / _DEFAULT_FOLDER) else []
    folders = [Path(os.path.normpath(base / name)) for name in named]
    for folder in folders:
        if not any(yaml_files(folder)):
            problem = "holds no .yaml case" if folder.is_dir() else "is not a folder"
            raise pytest.UsageError(f"parity_cases: {folder} {problem}")
    return folders

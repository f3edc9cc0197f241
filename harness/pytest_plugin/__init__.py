"""Makes each YAML case a pytest test for each adapter and device.

pytest loads this module in every project, so it imports nothing more until it meets a case.
"""

from __future__ import annotations

import functools
import os
import re
from pathlib import Path

import pytest

_DEFAULT_FOLDER = "cases"
_SUFFIXES = (".yaml", ".yml")
_CASE_KEYS = [re.compile(rb"\b%b['\"]?\s*:" % key) for key in (b"inputs", b"model")]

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
    parser.addini("parity_cases", f"the folders of cases (default: {_DEFAULT_FOLDER})", type="args", default=None)
    parser.addini(
        "parity_tag_adapters",
        "lines `TAG: A,B`: run cases with that tag on those adapters only",
        type="linelist",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(_Folders(config), "parity-folders")
    # Under xdist the results travel to the controller, which alone writes.
    if (config.getoption("parity_report") or config.getini("parity_report")) and not hasattr(config, "workerinput"):
        from .report import Reporter

        config.pluginmanager.register(Reporter(config), "parity-report")


class _Folders:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    @functools.cached_property
    def _folders(self) -> list[Path]:
        base = self._config.inipath.parent if self._config.inipath else self._config.rootpath
        named = self._config.getini("parity_cases")
        if named is None:
            # Another project may well keep something else in a folder of that name.
            return [base / _DEFAULT_FOLDER] if _holds_a_case(base / _DEFAULT_FOLDER) else []
        return [Path(os.path.normpath(base / name)) for name in named]

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
        if file_path.suffix.lower() not in _SUFFIXES:
            return None
        for folder in self._folders:
            if file_path.is_relative_to(folder):
                from .items import collect

                return collect(file_path, folder, self._folders, parent)
        return None


def _holds_a_case(folder: Path) -> bool:
    files = (file for file in folder.rglob("*") if file.suffix.lower() in _SUFFIXES and file.is_file())
    return any(all(key.search(content) for key in _CASE_KEYS) for content in map(Path.read_bytes, files))

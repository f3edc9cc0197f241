"""Reads the plug-in's options, each of which overrides the setting of the same name."""

import contextlib
import os
import warnings
from collections.abc import Sequence
from pathlib import Path

import pytest

from harness.errors import InputError, unknown_name
from harness.runner.settings import DEFAULT_TIMEOUT, DEVICES, Settings, parse_names, parse_pythons, parse_size
from harness.support.labels import split_label


def warn(message: str) -> None:
    warnings.warn(pytest.PytestConfigWarning(message), stacklevel=2)


class Options:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.strict = bool(config.getoption("parity_strict") or config.getini("parity_strict"))

    def shortest(self, path: Path) -> Path:
        """As a user would type it, so that messages and commands make sense on another machine too."""
        with contextlib.suppress(ValueError):
            return path.relative_to(Path.cwd())
        return path

    def paths(self, name: str) -> list[Path]:
        """An option is relative to where pytest started, and a setting to its file."""
        config = self._config
        base = config.inipath.parent if config.inipath else config.rootpath
        if config.getoption(f"parity_{name}"):
            base = config.invocation_params.dir
        return [Path(os.path.normpath(base / value)) for value in self._values(name)]

    def data_dir(self) -> Path | None:
        for folder in self.paths("data_dir"):
            if not folder.is_dir():
                raise InputError(f"the data folder {folder} does not exist")
            return self.shortest(folder)
        return None

    def adapters(self) -> list[str]:
        return self._names("adapters")

    def devices(self) -> list[str]:
        devices = self._names("devices") or ["cpu"]
        for device in devices:
            if device not in DEVICES:
                raise InputError(unknown_name("device", device, DEVICES))
        return devices

    def settings(self) -> Settings:
        try:
            timeout = next(map(float, self._values("timeout")), DEFAULT_TIMEOUT)
            threads = next(map(int, self._values("threads")), 1)
        except ValueError as error:
            raise InputError(f"the timeout and the threads are numbers: {error}") from None
        settings = Settings(
            threads=threads,
            timeout=timeout,
            memory_limit=next(map(parse_size, self._values("memory_limit")), None),
            pythons=parse_pythons(self._values("python")),
        )
        # Adapters on the command line may well be fewer than the file's interpreters are for.
        if self._config.getoption("parity_python") or not self._config.getoption("parity_adapters"):
            settings.refuse_unused_pythons(self.adapters())
        return settings

    def tag_adapters(self, installed: Sequence[str], running: Sequence[str]) -> dict[str, list[str]]:
        """The adapters that each tag is limited to. Naming adapters on the command line lifts the limits."""
        limits = {}
        for line in self._config.getini("parity_tag_adapters"):
            tag, colon, names = line.rpartition(":")
            if not colon or not names.strip():
                raise InputError(f"parity_tag_adapters: {line!r} should read like `slow: dygraph, static`")
            limits[tag.strip()] = names.replace(",", " ").split()
            for label in limits[tag.strip()]:
                if split_label(label)[0] not in installed:
                    raise InputError(f"parity_tag_adapters: {unknown_name('adapter', label, installed)}")
        if self._config.getoption("parity_adapters"):
            return {}
        if idle := [label for labels in limits.values() for label in labels if label not in running]:
            problem = f"{idle[0]} is not among the adapters that run; add it to parity_adapters"
            raise InputError(f"parity_tag_adapters: {problem}")
        return limits

    def _values(self, name: str) -> list[str]:
        value = self._config.getoption(f"parity_{name}") or self._config.getini(f"parity_{name}") or []
        return [value] if isinstance(value, str) else list(value)

    def _names(self, name: str) -> list[str]:
        words = [word.strip(",") for value in self._values(name) for word in value.split()]
        return parse_names(words, f"parity_{name}")

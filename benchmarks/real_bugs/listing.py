"""The bugs, and what placing and naming each one means."""

import ast
import dataclasses
import importlib
import re
from pathlib import Path
from types import ModuleType
from typing import Literal

import yaml

FOLDER = Path(__file__).with_name("bugs")
TWINS = ("wrong", "right")
"""Each bug has these two forms, and a `reference` that both are meant to equal."""


@dataclasses.dataclass(frozen=True)
class Alarm:
    """The first thing that a tool complains of."""

    text: str
    sources: list[str] = dataclasses.field(default_factory=list)
    """Each as `file:line`."""
    places: list[str] = dataclasses.field(default_factory=list)
    """The modules, ops and tensors that it blames."""
    cause: str = ""
    step: int | None = None


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What one tool says of one form."""

    alarm: Alarm | None = None
    remarks: list[str] = dataclasses.field(default_factory=list)
    """They fail no run, so they count neither as found nor as false alarms."""
    error: str | None = None
    """Why it gave no verdict."""


@dataclasses.dataclass(frozen=True)
class Bug:
    name: str
    report: str
    kind: str
    what: str
    way: Literal["audit", "assert_parity", "diff"]
    """The one that the reporter could have taken: they had one script, two models or two scripts."""
    words: list[str]
    """A cause names the bug if it matches all of these patterns."""
    place: str | None = None
    """An alarm places the bug if it blames what matches this pattern, or a line that ends in `# here`."""
    step: int | None = None
    """An alarm at another step does not place it."""
    changed: str = ""
    """How the re-creation departs from the report, beyond its size."""
    steps: int | None = None
    """Where the default of three would end before the checkpoint."""
    ranks: int = 1
    paddle: bool = False

    @property
    def path(self) -> Path:
        return FOLDER / f"{self.name}.py"

    @property
    def is_script(self) -> bool:
        return self.way != "assert_parity"

    def load(self) -> ModuleType:
        return importlib.import_module(f"{__package__}.bugs.{self.name}")

    def is_placed_by(self, alarm: Alarm) -> bool:
        if None not in (self.step, alarm.step) and self.step != alarm.step:
            return False
        lines = enumerate(self.path.read_text().splitlines(), 1)
        marked = {f"{self.path.name}:{number}" for number, line in lines if line.endswith("# here")}
        if marked & {Path(source).name for source in alarm.sources}:
            return True
        return self.place is not None and any(re.search(self.place, each, re.IGNORECASE) for each in alarm.places)

    def is_named_by(self, alarm: Alarm) -> bool:
        cause = alarm.cause.replace(self.name, "")
        return all(re.search(word, cause, re.IGNORECASE) for word in self.words)


def all_bugs() -> list[Bug]:
    bugs = [
        Bug(path.stem, **yaml.safe_load(ast.get_docstring(ast.parse(path.read_text())) or ""))
        for path in FOLDER.glob("[a-z]*.py")
    ]
    return sorted(bugs, key=lambda bug: (bug.way, bug.kind, bug.name))

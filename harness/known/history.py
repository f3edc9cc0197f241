"""In which releases of its framework a recorded difference lives."""

from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from harness.support.releases import release_of


@dataclass(frozen=True)
class History:
    """Of an entry whose case was run on several releases."""

    tried: tuple[Version, ...]
    """The oldest first."""
    versions: SpecifierSet
    suite: Path
    """The folder that holds the entry's case. A case elsewhere merely has the same name."""

    @property
    def showing(self) -> list[Version]:
        return [release for release in self.tried if release in self.versions]

    @property
    def fixed_in(self) -> Version | None:
        """The first release tried after the last that shows it."""
        return next((release for release in self.tried if release > self.showing[-1]), None)

    def is_new(self, version: str | None) -> bool:
        release = release_of(version)
        return release is not None and release > self.tried[-1]

    def may_be_fixed_in(self, version: str | None) -> bool:
        """Whether it is a fix if the case passes there. On a release that shows it, that is the processor's doing."""
        release = release_of(version)
        return release is not None and release > self.showing[0] and release not in self.showing

    def __str__(self) -> str:
        """Such as "2.9.1 to 2.13.0; fixed in 2.14.1"."""
        runs = [list(run) for shows, run in groupby(self.tried, self.versions.contains) if shows]
        spans = ", ".join(f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in runs)
        return f"{spans}; fixed in {self.fixed_in}" if self.fixed_in else spans

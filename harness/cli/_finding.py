"""How `parity shrink` and `parity repro` get from a case file to one finding."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from harness.cli._options import PATH, POSITIVE, data_dir_option, device_option, known_option, timeout_option
from harness.errors import InputError, UnsupportedError, unknown_name
from harness.runner.settings import Settings
from harness.support.text import counted, printable

if TYPE_CHECKING:
    from harness.runner.pool import Pool
    from harness.shrink.moves import Witness

_OPTIONS = (
    click.argument("path", type=PATH, metavar="CASE"),
    click.option("--adapter", required=True, metavar="A", help="The adapter that gives the finding."),
    click.option("--case", "variant", metavar="NAME", help="A variant or sweep. Default: the first with a finding."),
    click.option(
        "--finding",
        "number",
        type=POSITIVE,
        metavar="N",
        help="Counted from 1. Default: the first that is not known, or else the first.",
    ),
    click.option("--out", type=PATH, metavar="FILE", help="Default: a new file here, named after the case."),
    click.option("--seconds", type=POSITIVE, metavar="N", default=120, help="The most time to shrink."),
    device_option,
    data_dir_option,
    known_option,
    timeout_option,
)


def finding_options(command: Callable[..., None]) -> Any:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@dataclass(frozen=True, kw_only=True)
class Request:
    path: Path
    adapter: str
    variant: str | None
    number: int | None
    out: Path | None
    seconds: int
    device: str
    data_dir: Path | None
    known: tuple[Path, ...]
    timeout: float

    def destination(self, ending: str, suffix: str) -> Path:
        """Only a file that was named is written over, and never the case itself."""
        from harness.shrink.files import is_free, numbered

        if self.out is None:
            return next(filter(is_free, numbered(Path(f"{self.path.stem}_{ending}{suffix}"))))
        if self.out.is_dir() or self.out.resolve() == self.path.resolve():
            raise InputError(f"--out: {self.out} is {'a folder' if self.out.is_dir() else 'the case itself'}")
        return self.out

    @contextlib.contextmanager
    def found(self) -> Iterator[tuple["Pool", "Witness"]]:
        from harness.known.record import KnownDifferences
        from harness.runner.pool import Pool
        from harness.runner.suite import known_files

        known = KnownDifferences.load(known_files([self.path], self.known))
        with Pool(Settings(timeout=self.timeout, rerun=False), known) as pool:
            pool.warm([self.adapter])
            witness = self._witness(pool)
            click.echo(printable(f"{witness.case.name} on {self.adapter}: {witness.finding.message}"))
            yield pool, witness

    def shrunk(self, pool: "Pool", witness: "Witness") -> "Witness":
        from harness.shrink.search import Size, shrink

        try:
            shrunk = shrink(pool, witness, time.monotonic() + self.seconds)
        except UnsupportedError as error:
            raise click.ClickException(str(error)) from None
        ending = "" if shrunk.finished else " Time ran out; more --seconds may cut more."
        click.echo(f"From {Size.of(witness.case)} to {Size.of(shrunk.witness.case)}, in {shrunk.runs} runs.{ending}")
        return shrunk.witness

    def _witness(self, pool: "Pool") -> "Witness":
        from harness.case import load_cases
        from harness.case.sweep import sweeps
        from harness.shrink.moves import Witness

        cases = load_cases(self.path, self.data_dir)
        if self.variant is not None:
            named = {case.name: case for case in cases}
            if self.variant not in named:
                named |= {swept.name: swept for case in cases for swept in sweeps(case)}
            if self.variant not in named:
                raise InputError(unknown_name("case", self.variant, named))
            cases = [named[self.variant]]
        outcomes, fallback = [], None
        for case in cases:
            (result,) = pool.run([case], [self.adapter], self.device)
            findings = result.findings[self.number - 1 : self.number] if self.number else result.findings
            for finding in findings:
                if self.number or not finding.known:
                    return Witness(case, result, finding)
                fallback = fallback or Witness(case, result, finding)
            count = len(result.findings)
            outcomes.append(counted(count, "finding") if count else result.reason or result.status)
        if fallback is None:
            wanted = f"no finding {self.number}" if self.number else "no finding"
            raise InputError(f"{self.path} gives {wanted} on {self.adapter}: {'; '.join(dict.fromkeys(outcomes))}")
        return fallback

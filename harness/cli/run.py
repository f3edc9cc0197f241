"""`parity run`: train cases on adapters, and report."""

import re
from pathlib import Path

import click

from harness.cli._options import (
    PATH,
    POSITIVE,
    adapters_option,
    data_dir_option,
    device_option,
    known_option,
    memory_limit_option,
    strict_option,
    timeout_option,
)
from harness.errors import InputError
from harness.runner.settings import Settings, default_jobs, parse_names, parse_pythons, parse_size


@click.command(context_settings={"show_default": True})
@click.argument("paths", type=PATH, nargs=-1, metavar="[PATH]...")
@adapters_option
@device_option
@data_dir_option
@click.option("--out", type=PATH, metavar="DIR", default="parity-report", help="Where the report goes.")
@strict_option
@known_option
@click.option("-k", "patterns", multiple=True, metavar="TEXT", help="Only cases with this in their name.")
@click.option("--case", "names", multiple=True, metavar="NAME", help="Only this case or variant. Repeatable.")
@click.option("--tags", multiple=True, metavar="A,B", help="Only cases with one of these tags.")
@click.option("--skip-tags", multiple=True, metavar="A,B", help="No case with one of these tags.")
@click.option("--sweep", is_flag=True, help="Also run variants of each case: frozen, in eval mode, with ties, ...")
@click.option("--shard", metavar="I/N", help="Only the Ith of N shares of the cases.")
@click.option("-j", "--jobs", type=POSITIVE, metavar="N", help="Cells at once. Default: cores / --threads, up to 8.")
@click.option("--threads", type=POSITIVE, metavar="N", default=1, help="Threads of each worker.")
@timeout_option
@memory_limit_option
@click.option("--python", "pythons", multiple=True, metavar="NAME=PATH", help="Runs the adapters A@NAME.")
@click.option("--no-rerun", is_flag=True, help="Do not run a failure again to see if it is flaky.")
@click.option("--no-cache", is_flag=True, help="Neither read nor write the result cache.")
@click.option(
    "--cache-dir",
    type=PATH,
    metavar="DIR",
    default=".parity-cache",
    envvar="PARITY_CACHE_DIR",
    show_envvar=True,
    help="Where results are kept between runs.",
)
@click.option("--resume", is_flag=True, help="Keep what an unfinished run into the same --out had done.")
@click.option("--watch", is_flag=True, help="Keep the workers, and run again after each edit.")
def command(
    paths: tuple[Path, ...],
    adapters: tuple[str, ...],
    device: str,
    data_dir: Path | None,
    out: Path,
    strict: bool,
    known: tuple[Path, ...],
    patterns: tuple[str, ...],
    names: tuple[str, ...],
    tags: tuple[str, ...],
    skip_tags: tuple[str, ...],
    sweep: bool,
    shard: str | None,
    jobs: int | None,
    threads: int,
    timeout: float,
    memory_limit: str | None,
    pythons: tuple[str, ...],
    no_rerun: bool,
    no_cache: bool,
    cache_dir: Path,
    resume: bool,
    watch: bool,
) -> None:
    """Train each case on each adapter, and judge every step.

    A PATH is a case file or a folder of them. Default: ./cases, or else the shipped suite.
    """
    from harness.runner.workers import Workers

    settings = Settings(
        jobs=jobs or default_jobs(threads),
        threads=threads,
        timeout=timeout,
        memory_limit=None if memory_limit is None else parse_size(memory_limit),
        rerun=not no_rerun,
        pythons=parse_pythons(pythons),
    )
    labels, share = parse_names(adapters, "--adapters"), None if shard is None else _parse_shard(shard)
    settings.refuse_unused_pythons(labels)
    # With no cache to answer from, workers are sure to be needed, and their imports take longest.
    warm = watch or not (resume or (cache_dir.is_dir() and not no_cache))
    with Workers(settings) as workers:
        if warm:
            workers.start_early(labels)

        from harness.cli._running import run_on_edits, run_once, warn
        from harness.results import Shard
        from harness.runner.session import RunOptions
        from harness.runner.suite import Selection, default_paths
        from harness.runner.targets import default_labels

        options = RunOptions(
            paths=paths or default_paths(),
            adapters=labels or default_labels(warn),
            device=device,
            data_dir=data_dir,
            selection=Selection(names, patterns, parse_names(tags, "--tags"), parse_names(skip_tags, "--skip-tags")),
            known=known,
            strict=strict,
            out=out,
            cache_dir=None if no_cache else cache_dir,
            resume=resume,
            sweep=sweep,
            shard=Shard(index=share[0], count=share[1]) if share else None,
            named=bool(labels),
        )
        status = run_on_edits(options, workers) if watch else run_once(options, workers, warm=warm)
    raise SystemExit(status)


def _parse_shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise InputError(f"--shard: {text!r} should be I/N with I from 1 to N, as in 2/4")
    return int(found[1]), int(found[2])

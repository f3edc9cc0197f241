import sys

import click

from harness.cli._options import POSITIVE
from harness.errors import InputError

_RUNS, _QUICK_RUNS = 1000, 40
_QUICK_STRIDE = 4
_CROSSINGS = 10


@click.command(context_settings={"show_default": True})
@click.option("--quick", is_flag=True, help=f"Every {_QUICK_STRIDE}th fault at one size, and {_QUICK_RUNS} runs.")
@click.option("--runs", type=POSITIVE, metavar="N", help=f"Correct runs for each row. Default: {_RUNS}.")
@click.option("--adapters", metavar="A,B", default="torch,paddle", help="Where the correct models run.")
@click.option("--seed", type=click.IntRange(0), metavar="N", default=0, help="Of the random models.")
@click.option("--jobs", "-j", type=POSITIVE, metavar="N", default=2, help="Runs at once.")
def command(quick: bool, runs: int | None, adapters: str, seed: int, jobs: int) -> None:
    """Score the harness on planted faults and correct models."""
    from rich.console import Console
    from rich.progress import Progress
    from threadpoolctl import threadpool_limits

    from harness.runner.pool import Pool, Settings
    from harness.runner.settings import parse_names
    from harness.selftest import scorecard
    from harness.selftest.crossing import all_crossings
    from harness.selftest.fault import planted_faults
    from harness.selftest.halves import score_half_fault
    from harness.selftest.sensitivity import score_fault
    from harness.selftest.specificity import score_correct_runs, score_half_runs

    names, runs = parse_names([adapters], "--adapters"), runs or (_QUICK_RUNS if quick else _RUNS)
    progress = Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
    with Pool(Settings(jobs=jobs, rerun=False)) as pool, progress:
        if missing := [target.missing for target in pool.targets(["torch", *names]) if target.missing]:
            raise InputError(f"the selftest cannot run: {missing[0]}")
        stride = _QUICK_STRIDE if quick else 1
        faults = [fault for fault in planted_faults() if not fault.half][::stride]
        half_faults = [fault for fault in planted_faults() if fault.half][::stride]
        with threadpool_limits(1):
            scores = [score_fault(each, ladder=not quick) for each in progress.track(faults, description="Faults")]
            half_scores = list(map(score_half_fault, half_faults))
            crossings = all_crossings(1 if quick else _CROSSINGS)
        task = progress.add_task("Correct runs", total=2 * runs)
        hard, random = score_correct_runs(pool, names, runs, seed, lambda: progress.advance(task))
        half = score_half_runs(pool, runs, seed, lambda: progress.advance(task))
    click.echo(scorecard.fault_table(scores) + "\n")
    click.echo(scorecard.half_table(half_scores) + "\n")
    click.echo(scorecard.crossing_table(crossings) + "\n")
    click.echo(scorecard.run_table([("random", random), ("ill-conditioned", hard), ("half precision", half)]) + "\n")
    for crash in (*hard.crashes, *random.crashes, *half.crashes):
        click.echo(f"The framework crashed on {crash.case}, {crash.adapter}: {crash.reason}")
    problems = scorecard.shortfalls([*scores, *half_scores], [hard, random, half], crossings)
    click.echo("\n".join(problems) or "Every fault was caught and placed, and no correct run raised an alarm.")
    sys.exit(bool(problems))

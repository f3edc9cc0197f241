"""What it means that a program ended as it did."""

import signal
from collections.abc import Collection

from harness.results import Finding, Status

from .calls import call_place, call_site
from .launch import Launch
from .program import Process
from .reading import kernel_name


def how_it_ended(launch: Launch) -> tuple[Status, str]:
    """For a command that did not end with the status 0."""
    status = launch.exit_status
    kind: Status
    if status is None:
        kind, what = (
            "timeout",
            f"it made no progress for {launch.timeout:g} seconds, and was killed (`--timeout` sets that)",
        )
    elif status < 0:
        kind, what = "crash", f"it died of {signal.Signals(-status).name}"
    else:
        lines = [line for line in launch.output.splitlines() if line.strip()]
        kind, what = "error", f"it ended with the status {status}" + (f": {lines[-1].strip()[:400]}" if lines else "")
    return kind, what


def fault_of(launch: Launch, processes: Collection[Process]) -> tuple[Status, Finding] | None:
    """None if it ran to its end, or until it was stopped. Whatever it does after that is not its training."""
    status, working = launch.exit_status, [each for each in processes if not each.is_stopped]
    is_stopped = len(working) < len(processes) and not any(each.steps or each.losses for each in working)
    if is_stopped or status == 0:
        return None
    kind, what = how_it_ended(launch)
    # The rank that is furthest behind is the one that the others wait for.
    lasts = sorted((each for each in working if each.last), key=lambda each: (not each.running, each.steps))
    if not lasts or (last := lasts[0].last) is None:
        message = f"Before its first op, {what}."
        return kind, Finding(step=0, node="", op="", phase="forward", tensor="", check="fault", message=message)
    site = call_site(last.site, last.op, kernel_name(last.op))
    when = "inside its last op" if last.id in lasts[0].running else "after its last op"
    return kind, Finding(
        step=last.site.step,
        node=site.node,
        op=site.op,
        phase=site.phase,
        tensor="",
        check="fault",
        source=site.source,
        message=f"{call_place(last.site, last.op)}: {when}, {what.rstrip('.')}.",
    )

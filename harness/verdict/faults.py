"""Findings for a run that did not finish."""

from harness.case.model import Case
from harness.case.training import Stage
from harness.graph.nodes import all_nodes
from harness.referee.sentences import place_text
from harness.results import Finding, Phase


def stage_at(case: Case, step: int) -> Stage:
    return next(stage for stage in reversed(case.stages) if stage.first_step <= max(step, 0))


def fault_finding(case: Case, step: int, node: str | None, phase: Phase, problem: str) -> Finding:
    """`node` is None where it is not known."""
    op = next((each.op.name for each in all_nodes(case.model) if each.name == node), "cond" if node else "unknown")
    stage = stage_at(case, step).name
    where = place_text(step, stage, node or "the model", op, phase).removesuffix(" (unknown)")
    return Finding(
        step=step,
        stage=stage,
        node=node or "",
        op=op if node else "",
        phase=phase,
        tensor=node or "",
        check="fault",
        message=f"{where}: {problem.rstrip('.')}.",
    )


def fault_text(finding: Finding) -> str:
    """The message of a crash or an error, without the place."""
    place = f"{finding.node} ({finding.op}): " if finding.node else "the model: "
    return finding.message.split(place, 1)[-1].removeprefix("without recording, ")

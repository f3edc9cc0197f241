"""Findings for a run that did not finish."""

from harness.case.model import Case
from harness.graph.nodes import all_nodes
from harness.referee.sentences import place_text
from harness.results import Finding, Phase


def fault_finding(case: Case, step: int, node: str | None, phase: Phase, problem: str) -> Finding:
    """`node` is None where it is not known."""
    op = next((each.op.name for each in all_nodes(case.model) if each.name == node), "cond" if node else "unknown")
    stage = case.stage_at(step).name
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

"""Compares the integers that a step moves. Their effect may show only after more steps than are run."""

from collections.abc import Callable, Iterator

import numpy as np

from harness.results import Finding

from .attributes import counters_of
from .runs import Outcomes, Runs
from .weights import BATCHES_SEEN
from .wording import node_name


def counter_findings(runs: Runs, outcomes: Outcomes, note: Callable[[str], None]) -> Iterator[Finding]:
    """One that both checkpoints hold is a finding. Any other counts through the next step, and gets a note."""
    models = [side.model for side in runs.sides]
    ours, theirs = (
        {name: start[name] for name, each in model.other_buffers.items() if start[name].dtype.kind in "biu"}
        | {name: each for name, each in outcome.state.items() if each.dtype.kind in "biu"}
        | {name: np.array(each) for name, each in counters_of(model, outcome.attributes.get(False, [])).items()}
        for model, start, outcome in zip(models, runs.weights, outcomes, strict=True)
    )
    counterparts = {other.layer.path: one.layer.path for one, other in runs.pairing.matches}
    for name, value in theirs.items():
        path, _, attribute = name.rpartition(".")
        source = f"{counterparts.get(path, path)}.{attribute}".lstrip(".")
        if source not in ours or np.array_equal(ours[source].ravel(), value.ravel()):
            continue
        buffers = models[0].other_buffers.get(source), models[1].other_buffers.get(name)
        if all(buffers) and source not in outcomes[0].state and name not in outcomes[1].state:
            continue
        cause = f"{name} differs"
        if value.size == ours[source].size == 1:
            cause = f"{name} is {ours[source].item()} in the reference and {value.item()} in the port"
        # A batch norm that is called as a function counts no batches, which matters only where the results show it.
        is_stored = all(each and each.persistent for each in buffers) and attribute != BATCHES_SEEN
        if is_stored and np.array_equal(runs.weights[0][source].ravel(), runs.weights[1][name].ravel()):
            finding = Finding(
                step=runs.step, node=node_name(runs.sides[1].layers[path]), op="buffer", phase="state", tensor=name
            )
            finding.cause, finding.variant, finding.check = cause, "counter", "maths"
            finding.message = f"A buffer that starts out equal moves otherwise: after the step, {cause}."
            yield finding
        elif runs.step == 0:
            note(f"after the first step, {cause}, which may matter in later steps")

"""Cases written inside a test, and adapters that misreport."""

import copy
import dataclasses
import textwrap
from pathlib import Path

from harness.adapter import Trainer
from harness.adapter.registry import load_adapter
from harness.case.load import build_case
from harness.case.model import Origin
from harness.support.documents import Document


def case_from(text, name="case"):
    return build_case(Origin(name, Document(textwrap.dedent(text), name).data, Path(f"{name}.yaml")))


def adapter_running(edit=None, spoil=None, base="dygraph", when=lambda job: True):
    """An adapter that builds the case as `edit(document)` leaves it, and calls `spoil(step, record)` on each record."""
    real = load_adapter(base)

    class Spoiling(Trainer):
        def __init__(self, inner):
            self.inner = inner

        def step(self, step, feeds):
            record = self.inner.step(step, feeds)
            spoil(step, record)
            return record

        def weights(self):
            return self.inner.weights()

    class Wrong(type(real)):
        name = base

        def start(self, job):
            if not when(job):
                return real.start(job)
            if edit:
                document = copy.deepcopy(job.case.origin.document)
                edit(document)
                case = build_case(dataclasses.replace(job.case.origin, document=document))
                stage = case.stages[[each.name for each in case.stages].index(job.stage.name)]
                job = dataclasses.replace(
                    job, case=case.in_float64() if job.case.dtype == "float64" else case, stage=stage
                )
            return Spoiling(real.start(job)) if spoil else real.start(job)

    return Wrong()


def node(document, name):
    return next(entry for entry in document["model"] if isinstance(entry, dict) and entry.get("name") == name)

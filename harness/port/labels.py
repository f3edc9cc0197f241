"""Give a finding the cause that the catalogue found, and its recorded difference if it has one."""

import functools

from harness.adapter.models import Model
from harness.known.matching import Symptoms, Use, has_symptoms, is_about_use
from harness.known.record import KnownDifferences
from harness.results import Finding, Known, Phase

from .departures import Departure


@functools.cache
def _record() -> KnownDifferences:
    return KnownDifferences.load()


def recorded(phase: Phase, departure: Departure, model: Model) -> Known | None:
    seen = Symptoms(phase, [departure.key])
    use = Use(departure.definition.name, departure.definition.arguments, departure.needing, departure.needing)
    for entry in _record().differences:
        if (
            entry.is_about(model.framework, model.version, "cpu")
            and has_symptoms(entry, seen)
            and is_about_use(entry, use)
        ):
            return _record().label(entry, model.version)
    return None


def label(finding: Finding, departures: list[Departure], models: tuple[Model, Model]) -> None:
    """A known departure becomes the cause. Any other gives way to a difference of settings."""
    labelled = [(departure, recorded(finding.phase, departure, models[departure.is_port])) for departure in departures]
    for departure, known in sorted(labelled, key=lambda entry: entry[1] is None)[:1]:
        if known is not None or finding.cause is None:
            finding.cause = f"in the {'port' if departure.is_port else 'reference'}, {departure.cause}"
            finding.variant, finding.known = departure.key, known

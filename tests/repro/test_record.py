"""Each recorded difference is confirmed apart from the harness."""

import contextlib
import functools
import time
from pathlib import Path

import pytest
import yaml

from harness.case import load_cases
from harness.case.load import shipped_suite
from harness.errors import UnsupportedError
from harness.known.record import KnownDifferences
from harness.repro import differences
from harness.repro.trial import reproduce
from harness.runner.pool import Pool, Settings
from harness.shrink.moves import Witness
from harness.support.releases import release_of
from support.scripts import script_for, status_in_torch

ROOT = Path(__file__).parents[2]
KNOWN = KnownDifferences.load()
RECORD = [entry for entry in KNOWN.differences if "cpu" in (entry.devices or ["cpu"])]
"""The entries that can be tried without a GPU."""
PATIENCE = 900


def test_the_page_is_current():
    page = (ROOT / "docs" / "framework-differences.md").read_text(encoding="utf-8")
    is_current = page == differences.page()
    assert is_current, "run: python -m harness.repro.differences > docs/framework-differences.md"
    assert all(f"`{entry.id}`" in page for entry in KNOWN.differences)


def test_only_recorded_entries_are_excused():
    assert set(differences.WITHOUT_SCRIPT) <= {entry.id for entry in RECORD}


@pytest.fixture(scope="module")
def run():
    files = sorted((shipped_suite() / "differences").glob("*.yaml"))
    cases = {case.name: case for file in files for case in load_cases(file)}
    with Pool(Settings(rerun=False, timeout=PATIENCE)) as pool:

        @functools.cache
        def result_of(name, adapter):
            return next(iter(list(pool.run([cases[name]], [adapter]))))

        result_of.cases = cases
        yield result_of


def test_each_entry_names_the_case_that_shows_it(run):
    for entry in RECORD:
        assert entry.shown_by, f"{entry.id} needs `shown_by`; see docs/known-differences.md"
        assert entry.shown_by.case in run.cases
        assert entry.shown_by.adapter in differences.adapters_of(entry)


def test_the_nightly_workflow_runs_every_release_tried():
    workflow = yaml.safe_load((ROOT / ".github/workflows/nightly.yml").read_text())
    rows = workflow["jobs"]["releases"]["strategy"]["matrix"]["include"]
    for entry in RECORD:
        framework = entry.shown_by.adapter.partition("-")[0]
        nightly, tried = {row[framework] for row in rows} - {"*"}, set(map(str, KNOWN.histories[entry.id].tried))
        assert nightly >= tried if entry.tried else nightly == tried


@pytest.mark.nightly
@pytest.mark.parametrize("entry", RECORD, ids=lambda entry: entry.id)
def test_its_case_shows_it_in_exactly_the_recorded_releases(run, entry):
    result, history = run(entry.shown_by.case, entry.shown_by.adapter), KNOWN.histories[entry.id]
    release = release_of(result.framework_version)
    if release not in history.tried:
        pytest.skip(f"{result.adapter} {result.framework_version} is not among the releases tried")
    assert not result.is_unexpected(), result.reason
    assert shows(result, entry) == (release in history.showing)


def shows(result, entry):
    return any(each.known and each.known.id == entry.id for each in result.findings)


def names_in(case):
    optimizers = [each.optimizer for stage in case.stages for each in stage.objectives if each.optimizer]
    parts = [part.name for each in optimizers for part in (each.schedule, each.clip) if part]
    return {*case.ops, *case.optimizers, *parts, *(f"clip_{name}" for name in parts)}


def witnesses(run, entry):
    for adapter in differences.adapters_of(entry):
        for case in run.cases.values():
            features = {feature for stage in case.stages for feature in case.features(stage)}
            needed = {
                feature.partition("_")[0] if feature.startswith("load_") else feature for feature in entry.when.features
            }
            if needed <= features and (entry.op is None or names_in(case).intersection(entry.op)):
                result = run(case.name, adapter)
                yield from (
                    Witness(case, result, each) for each in result.findings if each.known and each.known.id == entry.id
                )


@pytest.mark.nightly
@pytest.mark.parametrize("entry", RECORD, ids=lambda entry: entry.id)
def test_a_script_confirms_it(run, entry, tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("paddle")
    if not shows(run(entry.shown_by.case, entry.shown_by.adapter), entry):
        pytest.skip("this release does not have it")
    outcomes = []
    for witness in witnesses(run, entry):
        try:
            reproduction = reproduce(witness, Settings(), time.monotonic() + PATIENCE)
        except UnsupportedError as refusal:
            outcomes.append(f"{witness.case.name}: {refusal}")
            continue
        outcomes.append(f"{witness.case.name}: {reproduction.output}\n{reproduction.script}")
        if reproduction.shows:
            break
    else:
        assert outcomes, "no case in cases/differences/ gives it"
        assert entry.id in differences.WITHOUT_SCRIPT, "\n".join(outcomes)
        return
    assert entry.id not in differences.WITHOUT_SCRIPT
    # The same script must pass where the framework is right.
    if run(witness.case.name, "torch").status == "pass":
        with contextlib.suppress(UnsupportedError):
            assert status_in_torch(script_for(witness, "torch"), tmp_path) == 0

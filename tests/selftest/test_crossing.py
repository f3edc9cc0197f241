import numpy as np
import pytest

from harness.referee import exemptions
from harness.results import Reason
from harness.selftest import scorecard
from harness.selftest.crossing import crossings


@pytest.mark.parametrize("reason", [reason for reason in Reason if reason not in (Reason.OPAQUE, Reason.LOST_UPDATE)])
@pytest.mark.parametrize("seed", range(3))
def test_an_exemption_hides_no_fault_in_other_elements_tensors_or_runs(reason, seed):
    """The tests of recordings cross `opaque`, and those of half precision `lost_update`."""
    for crossing in crossings(reason, seed):
        assert crossing.is_exempt, (crossing.clean.reason, crossing.clean.counts)
        assert crossing.is_found, crossing.place


def test_an_exemption_that_covers_its_whole_tensor_is_a_shortfall(monkeypatch):
    too_wide = exemptions.Exemption(Reason.NAN, lambda attempt: np.isnan(attempt.measure.expected).any())
    monkeypatch.setattr(exemptions, "UNDEFINED", (too_wide,))
    problems = scorecard.shortfalls([], [], list(crossings(Reason.NAN, 0)))
    assert problems == ["The exemption nan hid a fault in another element."]

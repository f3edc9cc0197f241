import math

from harness.results.drift import loss_drift, loss_gaps, parameter_drift


def test_loss_drift_is_the_worst_shared_step():
    assert loss_gaps([4.0, 2.0, 0.0, 9.0], [3.0, 1.0, 0.0]) == [0.25, 0.5, 0.0]
    assert loss_drift([4.0, 2.0], [3.0, 1.0]) == 0.5
    assert loss_drift([], [1.0]) is None


def test_an_overflow_on_one_side_is_not_lost():
    assert loss_drift([1.0, math.nan, 1.0], [1.0, 2.0, 1.0]) == math.inf
    assert loss_drift([math.nan, math.inf], [math.nan, math.inf]) == 0


def test_parameter_drift_needs_two_sketches_of_one_size():
    assert parameter_drift([3.0, 4.0], [3.0, 3.0]) == 0.2
    assert parameter_drift([], []) is None
    assert parameter_drift([1.0], [1.0, 2.0]) is None

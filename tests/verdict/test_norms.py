"""The float32 short cut for large bounds gives what float64 gives, at every scale."""

import numpy as np
import pytest

from harness.ops.dtypes import FLOAT32
from harness.referee.bounded import Arithmetic
from harness.referee.bounded.norms import norm_of_terms


def operands():
    rng = np.random.default_rng(0)
    small, large = rng.standard_normal((120, 200)), rng.standard_normal((200, 300))
    small[0], large[:, 0] = 0, 0
    return small, large


def assert_as_in_float64(a, b):
    for left, right in ((a, b), (b.T, a.T)):
        with np.errstate(all="ignore"):
            got = norm_of_terms(np.matmul, left, right)
            np.testing.assert_allclose(got, np.sqrt(left**2 @ right**2), rtol=1e-5, atol=0)
            np.testing.assert_allclose(norm_of_terms(np.matmul, left, right, 1), abs(left) @ abs(right), rtol=1e-5)


@pytest.mark.parametrize("small_scale", [1e-60, 1e-30, 1e-14, 1, 1e14, 1e30])
@pytest.mark.parametrize("large_scale", [1e-60, 1e-21, 1e-12, 1, 1e17, 1e60])
@pytest.mark.parametrize("part", [slice(None), 1], ids=["whole", "one_line"])
def test_no_scale_changes_a_norm(small_scale, large_scale, part):
    small, large = operands()
    small[part] *= small_scale
    large[:, part] *= large_scale
    assert_as_in_float64(small, large)


@pytest.mark.parametrize("special", [np.nan, np.inf])
@pytest.mark.parametrize("operand", [0, 1])
def test_nan_and_infinity_spread_as_in_float64(special, operand):
    pair = operands()
    pair[operand][2, 3] = special
    assert_as_in_float64(*pair)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_a_norm_in_float32_loses_nothing_of_the_errors_that_a_product_inherits(scale):
    a, b = (each * scale for each in operands())
    xp = Arithmetic(FLOAT32)
    product = xp.make(a, abs(a) * 1e-6) @ xp.make(b, abs(b) * 1e-6)
    own = (xp.exact(a) @ xp.exact(b)).error
    np.testing.assert_allclose(product.error - own, 1e-6 * np.sqrt(2 * a**2 @ b**2), rtol=1e-4)


def test_an_operand_of_zeros_gives_zeros():
    small, large = operands()
    assert_as_in_float64(small * 0, large)


def test_ordinary_values_take_the_short_cut():
    seen = []
    norm_of_terms(lambda a, b: seen.append(a.dtype) or a @ b, *operands())
    assert seen == [np.float32]

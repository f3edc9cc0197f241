import pytest

from harness.referee.sentences import _digits_to_tell


@pytest.mark.parametrize(("value", "expected", "digits"), [(1.5, 1.6, 7), (0.0024534349, 0.0024534351, 9)])
def test_a_value_never_reads_like_the_one_expected(value, expected, digits):
    assert _digits_to_tell(value, expected) == digits

"""Which ops of either framework multiply matrices. Their dtype is the precision that a model computes in."""

import re

_PRODUCT = re.compile(r"(mm|mv|dot|linear|einsum)_?$|matmul|conv(olution|\d)|attention|rnn|lstm")


def is_product(op: str) -> bool:
    return bool(_PRODUCT.search(op))

"""What Paddle lacks in half precision, which is `unsupported` and no fault."""

import contextlib
import re
from collections.abc import Iterator

from harness.adapter import Job, UnsupportedError

_NO_KERNEL = (
    re.compile(r"The kernel with key \(.*?, (?P<dtype>b?float16)\) of kernel `(?P<name>\w+)` is not registered"),
    re.compile(r"The data type of '.*?' in (?P<name>.+?) must be .*?but received \S*?(?P<dtype>b?float16|uint16)"),
    re.compile(r"Check data type error for op: (?P<name>\w+),.*?dtype: (?P<dtype>b?float16), and expected"),
)


@contextlib.contextmanager
def as_unsupported(job: Job) -> Iterator[None]:
    """Kernels come and go with releases and devices, so only trying one tells."""
    try:
        yield
    except Exception as error:
        if reason := _reason(str(error), job):
            raise UnsupportedError(reason) from error
        raise


def _reason(message: str, job: Job) -> str | None:
    for found in filter(None, (pattern.search(message) for pattern in _NO_KERNEL)):
        # Paddle also knows bfloat16 by the integer type that holds its bits.
        if (dtype := found["dtype"].replace("uint16", "bfloat16")) in job.case.half_dtypes:
            return f"Paddle has no {dtype} kernel {found['name']} on {job.device}"
    if "no kernels which are registered in the coalesce_tensor" in message and job.case.half_dtypes:
        return f"Paddle cannot build a recurrent layer in half precision on {job.device}"
    return None

"""What PyTorch lacks in half precision, which is `unsupported` and no fault."""

import contextlib
import re
from collections.abc import Iterator

from harness.adapter import Case, Job, UnsupportedError, all_nodes

_DTYPES = {"BFloat16": "bfloat16", "Half": "float16"}
_NO_KERNEL = re.compile(r""""(\w+)" not implemented for '(BFloat16|Half)'""")
_NO_LSTM = re.compile(r"could not create a primitive descriptor for (?:an |the )?LSTM")
_NOT_PROMOTED = re.compile(r"(\w+)\(\): .*(same scalar type|self\.dtype to be equal to src\.dtype)")
_BANNED = re.compile(r"(torch\.nn\.functional\.\w+) and torch\.nn\.\w+ are unsafe to autocast")


def check_autocast(job: Job) -> None:
    if job.case.autocast and job.device == "cpu" and any(node.op.name == "gru" for node in all_nodes(job.case.model)):
        raise UnsupportedError("PyTorch's autocast has no rule for GRU on the CPU")


@contextlib.contextmanager
def as_unsupported(job: Job) -> Iterator[None]:
    """Kernels come and go with releases and processors, so only trying one tells."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        if reason := _reason(str(error), job):
            raise UnsupportedError(reason) from error
        raise


def _mixes_dtypes(case: Case, function: str) -> bool:
    nodes = (node for node in all_nodes(case.model) if node.op.name.startswith(function))
    return any(len({case.specs[path].dtype for path in node.inputs if case.specs[path].is_float}) > 1 for node in nodes)


def _reason(message: str, job: Job) -> str | None:
    case = job.case
    if (found := _NO_KERNEL.search(message)) and _DTYPES[found[2]] in case.half_dtypes:
        return f"PyTorch has no {_DTYPES[found[2]]} kernel {found[1]} on {job.device}"
    if _NO_LSTM.search(message) and case.autocast:
        return f"oneDNN has no {case.autocast} LSTM for this processor, which PyTorch's autocast needs"
    if (found := _BANNED.search(message)) and case.autocast:
        return f"PyTorch bans {found[1]} under autocast on {job.device}"
    if (found := _NOT_PROMOTED.search(message)) and case.autocast and _mixes_dtypes(case, found[1].rstrip("_")):
        return f"PyTorch's autocast does not bring the operands of {found[1]} to one dtype on {job.device}"
    if "Attempting to unscale FP16 gradients" in message and "float16" in case.half_dtypes:
        return "PyTorch's GradScaler does not unscale float16 gradients; it is for autocast"
    return None

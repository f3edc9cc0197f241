"""Audits a function in this process, and gives the result whether it passes or not."""

import harness
from harness.audit import AuditError


def audit(work, **options):
    try:
        with harness.audited(**options) as block:
            work()
    except AuditError as error:
        return error.result
    return block.result

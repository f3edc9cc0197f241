"""Names and numbers in messages. Names come from files and frameworks, and may hold anything."""

import re
from collections.abc import Sequence

# Control characters, the marks that reorder text, and what XML cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """One line in which no character can move a cursor or reorder its neighbours."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def is_unicode(text: str) -> bool:
    """False for a file name or a variable with bytes that the system's encoding lacks, which JSON cannot hold."""
    return not re.search("[\ud800-\udfff]", text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Sequence[str], most: int = 3) -> str:
    """Such as "a, b, c and 4 more"."""
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more:,} more" if more > 0 else "")

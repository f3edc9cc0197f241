"""A framework's version, as the release that it stands for."""

from packaging.version import InvalidVersion, Version

_DEVELOPMENT = Version("1!0")
"""Later than any release."""


def release_of(version: str | None) -> Version | None:
    """2.13.0 for `2.13.0+cpu`, and for `2.13.0rc1` or `2.13.0a0+git1f2e`, which lead to it. None if it is no version.

    Paddle calls itself 0.0.0 when it is built from source.
    """
    try:
        release = Version(Version(version or "").base_version)
    except InvalidVersion:
        return None
    return release if any(release.release) else _DEVELOPMENT

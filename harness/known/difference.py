"""One entry of a record of known differences."""

import fnmatch
import re
from typing import Annotated, Any, Literal, Self

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version
from pydantic import AfterValidator, Field, StrictStr, model_validator

from harness.adapter import EXECUTION_FEATURES, FEATURES, Adapter
from harness.case.schema import Float, Keys, Names
from harness.case.training import Mode
from harness.errors import unknown_name
from harness.results import Phase, Result
from harness.support.releases import release_of

UNDEFINED = "undefined"
"""The variant for memory that the framework never wrote, which no maths can state."""
_FEATURES = (*FEATURES, *EXECUTION_FEATURES, "inference", "load_model", "load_parameters", "load_checkpoint")


def _specifier(text: str) -> str:
    SpecifierSet(text)
    return text


def _version(text: str) -> str:
    Version(text)
    return text


Release = Annotated[StrictStr, AfterValidator(_version)]


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return text


def _features(names: list[str]) -> list[str]:
    for name in names:
        if name not in _FEATURES:
            raise ValueError(unknown_name("feature", name, _FEATURES))
    return names


class When(Keys):
    arguments: dict[str, Any] = {}
    """Arguments of the op or optimizer. `{not: value}` asks for any other, `{below: 0}` for a negative one."""
    with_gradient: Names = []
    """Operands of the op that need a gradient."""
    without_gradient: Names = []
    min_axes: int = 0
    """Of the op's first input."""
    features: Annotated[Names, AfterValidator(_features)] = []
    dtype: Float | list[Float] | None = None
    """That the op stores its result in."""
    training: bool | None = None
    ignored_labels: bool = False
    """The op's labels may hold its `ignore_index`."""


class ShownBy(Keys):
    """The cell that tells whether a release has the difference."""

    case: str
    adapter: str
    device: str = "cpu"


class Difference(Keys):
    id: str
    adapters: Annotated[Names, Field(min_length=1)]
    """Names, or patterns such as `paddle*`."""
    versions: Annotated[str, AfterValidator(_specifier)]
    """Of the framework, as pip writes them: `>=3.1,<3.3.1`."""
    shown_by: ShownBy | None = None
    """It was run on each release that the record lists under `tried`, and `versions` holds those that showed it."""
    tried: Annotated[list[Release], Field(min_length=1)] | None = None
    """The releases that its case was run on, if they are not the record's."""
    modes: list[Mode] | None = None
    devices: Names | None = None
    op: Names | None = None
    variant: str | None = None
    """The key of what the framework computes instead."""
    cause: str | None = None
    """The finding's whole cause, to pin a fitted number."""
    phase: Phase | None = None
    status: Literal["crash", "error", "timeout"] | None = None
    message: Annotated[str, AfterValidator(_pattern)] | None = None
    """A regular expression that the fault's message must contain."""
    when: When = When()
    damages_memory: bool = False
    """The framework writes out of bounds then, so its process is not used for another case."""
    reason: Annotated[str, Field(min_length=1)]
    workaround: str | None = None
    """What a user can do about it."""
    link: Annotated[str, Field(pattern=r"^https?://")] | None = None

    @model_validator(mode="after")
    def _names_a_behaviour(self) -> Self:
        if (self.variant is None) == (self.status is None):
            raise ValueError("an entry has either `variant`, or `status` with `message`")
        if self.status and not self.message:
            raise ValueError("`status` needs `message`, so that another fault is not taken for this one")
        if self.tried and not self.shown_by:
            raise ValueError("`tried` needs `shown_by`, the case that was run on those releases")
        if not (self.op or self.when.features):
            raise ValueError("an entry needs `op` or `when.features`")
        if self.variant in ("factor", "offset") and not self.cause:
            raise ValueError("a fitted number needs `cause`, so that another number is not taken for this one")
        if self.variant == UNDEFINED and not (self.op and self.phase and (self.when.arguments or self.when.min_axes)):
            raise ValueError(
                "`undefined` fits any value, so it needs `op`, `phase`, and `when.arguments` or `min_axes`"
            )
        return self

    def covers(self, result: Result, adapter: Adapter) -> bool:
        return self.is_about(adapter.name, result.framework_version, result.device)

    def is_about(self, adapter: str, framework_version: str | None, device: str) -> bool:
        """Whether it is about this adapter, version and device at all."""
        try:
            version = release_of(framework_version) if self.shown_by else Version(framework_version or "")
        except InvalidVersion:
            return False
        return (
            version is not None
            and any(fnmatch.fnmatchcase(adapter, pattern) for pattern in self.adapters)
            and SpecifierSet(self.versions).contains(version, prereleases=True)
            and (self.devices is None or device in self.devices)
        )

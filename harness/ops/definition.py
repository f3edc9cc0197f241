"""What ops, optimizers and schedules share: typed arguments, a name, and known variants."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field

Integer = Annotated[int, Field(strict=True)]
Size = Annotated[int, Field(strict=True, ge=1)]
Count = Annotated[int, Field(strict=True, ge=0)]
Real = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Fraction = Annotated[Real, Field(ge=0, le=1)]


class Definition(BaseModel):
    """An instance is a definition together with its arguments. The docstring is its maths."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    name: ClassVar[str]
    sizing_arguments: ClassVar[tuple[str, ...]] = ()
    """Float arguments that decide the size of the result. Other values of them are never tried."""

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self.__dict__)

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self | None:
        """With those of a framework's settings that are its arguments. None if it does not take their values."""
        try:
            return cls(**{name: value for name, value in settings.items() if name in cls.model_fields})
        except ValueError:
            return None

    @classmethod
    def variants(cls) -> list["Variant"]:
        """What an implementation has been seen, or is likely, to compute instead."""
        return [entry for entry in _VARIANTS if issubclass(cls, entry.of)]

    def varied(self, entry: "Variant") -> Self:
        """The same arguments under a variant's maths. Variants stack."""
        varied: Self = _mix(entry.maths, type(self)).model_construct(**self.__dict__)
        return varied


@dataclass(frozen=True)
class Variant:
    key: str
    """Known-difference files store it, so it never changes."""
    cause: str
    of: type[Definition]
    maths: type


_VARIANTS: list[Variant] = []
_Maths = TypeVar("_Maths", bound=type[Definition])


def variant(key: str, cause: str) -> Callable[[_Maths], _Maths]:
    """Declare a subclass to be a variant of its base, and of every definition derived from that base."""

    def declare(maths: _Maths) -> _Maths:
        _VARIANTS.append(Variant(key, cause, maths.__bases__[0], maths))
        return maths

    return declare


@functools.cache
def _mix(maths: type, base: type) -> Any:
    if issubclass(maths, base):
        return maths
    if issubclass(base, maths):
        return base
    return type(base.__name__, (maths, base), {"__module__": base.__module__})

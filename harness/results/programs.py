"""What a result says of the user's own models and scripts: their modules, their inputs and how two are paired."""

from pydantic import Field

from .base import JsonModel


class ModuleCalls(JsonModel):
    """The calls made by one module itself. Reports add up those of the modules inside it."""

    path: str
    """Dotted, as in `named_modules`. It is empty for the model as a whole."""
    type: str = ""
    judged: int = 0
    not_judged: int = 0
    worst_ratio: float | None = None
    """The largest error over allowance."""
    reference: str | None = None
    """The path of its counterpart in the reference."""


class WeightPair(JsonModel):
    """A weight and its counterpart in the reference. The side that lacks one is None."""

    reference: str | None
    name: str | None
    conversion: str = ""
    """What makes this weight of the reference's, such as "transposed"."""


class Input(JsonModel):
    """One argument or target of the first step."""

    name: str
    description: str
    """Such as "float32 [8, 16]"."""


class Reference(JsonModel):
    """The model or script that the one under test was held against."""

    name: str
    """Its class, its command or its recording."""
    losses: list[float] = Field(default_factory=list)
    parts_at: int | None = None
    """The first step at which the two differ by more than rounding, which may be before their losses do."""
    first_step: int = 0
    """The step that both lists of losses start at, which is not 0 for a run that resumes."""
    pairing: list[WeightPair] = Field(default_factory=list)

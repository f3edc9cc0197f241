"""The keys of a case file. An op's or optimizer's own arguments are checked by its definition."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from harness.ops.definition import Count, Integer, NonNegative, Positive, Real, Size

from .limits import DEFAULT_MEMORY_GIB, MAX_MEMORY_GIB, MAX_PROCESSES, MAX_STEPS
from .training import Mode, Saved

FORMAT = 1


def as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Names = Annotated[list[str], BeforeValidator(as_list, json_schema_input_type=list[str] | str)]
Steps = Annotated[Size, Field(le=MAX_STEPS)]
Choice = str | dict[str, Any]
"""A name alone, or a mapping with `type` and arguments."""
Layers = list[Any]
Half = Literal["bfloat16", "float16"]
Float = Literal["bfloat16", "float16", "float32", "float64"]


class Keys(BaseModel):
    model_config = ConfigDict(
        extra="forbid", defer_build=True, coerce_numbers_to_str=True, use_attribute_docstrings=True
    )


class InputKeys(Keys):
    shape: list[Size] | None = None
    """With the batch axis."""
    dtype: Literal[Float, "int64", "bool"] | None = None
    values: Any = None
    """A literal, the same at every step."""
    file: str | None = None
    """A .npy, .npz or IDX file, gzipped or not, beside the case or in the data folder."""
    key: str | None = None
    """The array to take from a .npz file."""
    rows: Size | None = None
    """Use only this many rows of the `file`, from its start."""
    text: str | None = None
    """A text file, read as token ids below `high`."""
    shift: Count = 0
    """Read tokens this many places further on: 1 gives next-word labels."""
    generate: Literal["digits", "digit_labels", "tokens"] | None = None
    """Made-up data. With `file` or `text`, it stands in when that is not found."""
    high: Size | None = None
    """Integers lie in [0, high)."""
    uniform: tuple[Real, Real] | None = None
    """Draw from this range, not from the standard normal."""
    scale: Real = 1
    offset: Real = 0
    requires_grad: bool = False
    carry: str | None = None
    """Take this node's value from the step before, starting from `values` or zeros."""


class NodeKeys(Keys):
    op: str
    name: str | None = None
    inputs: Names | None = None
    """Default: the node before, or the first input."""


class LayerKeys(NodeKeys):
    init: dict[str, Any] = {}
    """For a parameter or buffer: a number, a literal, {uniform: [low, high]} or {normal: [mean, std]}."""
    frozen: Names = []
    """Parameters that need no gradient."""
    tie: dict[str, str] = {}
    """For a parameter: the path of an earlier one that it is."""


class SequentialKeys(NodeKeys):
    layers: Annotated[Layers, Field(min_length=1)]


class CondKeys(NodeKeys):
    condition: str = Field(alias="if")
    """A node with one bool element."""
    then: Layers = []
    otherwise: Layers = Field(default=[], alias="else")


class StateKeys(Keys):
    start: str
    """Its value at the first time step."""
    next: str
    """The node inside that gives its next value."""


class UnrollKeys(SequentialKeys):
    state: dict[str, StateKeys] = {}
    output: str | None = None
    """The node inside whose values are stacked. Default: the last."""
    dim: Integer = 1
    """The time axis."""


COMPOUNDS: dict[str, type[NodeKeys]] = {"sequential": SequentialKeys, "cond": CondKeys, "unroll": UnrollKeys}
"""The nodes that hold other nodes."""


class OptimizerKeys(Keys):
    type: str
    params: Names | None = None
    """The parameters, or nodes, that it trains. Default: all."""
    groups: list[dict[str, Any]] = []
    """Each has `params`, and the arguments that differ for them."""
    schedule: Choice | None = None
    clip: Choice | None = None
    loss_scale: dict[str, Any] | bool = False
    """True, or the arguments of `torch.amp.GradScaler`."""


class ObjectiveKeys(Keys):
    loss: str | None = None
    """Default: the last node."""
    optimizer: Choice | None = None


class LoaderKeys(Keys):
    kind: Literal["map", "generator"] = "map"
    samples: Annotated[Size, Field(le=100 * MAX_STEPS)]
    shuffle: Annotated[bool, Field(strict=True)] | Size = False
    """True, or the size of a shuffle buffer."""
    drop_last: bool = False
    workers: Annotated[Count, Field(le=MAX_PROCESSES)] = 0
    capacity: Size = 10
    """The batches that a generator loader prefetches."""


class EventKeys(Keys):
    step: Count
    """It takes effect before this step of its phase, and lasts."""
    freeze: Names = []
    unfreeze: Names = []
    layers: Literal["train", "eval"] | None = None
    lr: NonNegative | None = None
    batch: Size | None = None


class TrainKeys(ObjectiveKeys):
    steps: Steps | None = None
    epochs: Steps | None = None
    """In place of `steps`, with a loader."""
    alternate: list[ObjectiveKeys] = []
    """Losses and optimizers that take turns, one a step."""
    losses: Literal["inside", "outside"] = "inside"
    """Whether the losses of `alternate` are built inside their branches."""
    accumulate: Size = 1
    """The steps whose gradients are added up for one update."""
    places: Annotated[Size, Field(le=MAX_PROCESSES)] = 1
    sorted_gradients: bool = False
    loader: LoaderKeys | None = None
    events: list[EventKeys] = []


FileName = Annotated[str, Field(pattern=r"^\w[\w.-]{0,99}$")]


class FilesKeys(Keys):
    program: FileName
    parameters: FileName


class SaveKeys(Keys):
    kind: Saved = Field(alias="as")
    output: str | None = None
    """The node that a model is pruned to. Default: the last."""
    files: FilesKeys | None = None
    """Name the two files of a model. Default: a file a parameter."""


class LoadKeys(Keys):
    phase: str = Field(alias="from")
    kind: Saved | None = Field(default=None, alias="as")
    """Default: what was saved."""


class PhaseKeys(TrainKeys):
    name: str
    mode: Mode | None = None
    """Default: the adapter's own."""
    first_batch: Count | None = None
    """Where it starts in the stream of batches. Default: where the phase before stopped."""
    load: LoadKeys | None = None
    save: SaveKeys | None = None


class AgainstKeys(Keys):
    phase: str | None = None
    adapter: str | None = None
    variant: dict[str, Any] | None = None
    """The labels of the `matrix` axes that differ."""


class CompareKeys(Keys):
    tensors: Annotated[Names, Field(min_length=1)]
    """Paths, or `parameters`, `buffers`, `inputs`, `gradients`."""
    against: AgainstKeys
    at: Literal["start", "first", "last", "all"] = "last"
    phase: str | None = None
    rtol: NonNegative = 0
    atol: NonNegative = 0
    adapters: Names | None = None
    """The adapters that it holds for. Default: all."""


class LoosenKeys(Keys):
    factor: Annotated[Real, Field(gt=1)]
    reason: Annotated[str, Field(min_length=1)]


class CaseKeys(Keys):
    format: Literal[1] = 1
    description: str | None = None
    tags: Names = []
    seed: Count = 0
    dtype: Float = "float32"
    """Weights, inputs and activations are stored so."""
    autocast: Half | None = None
    """Float32 weights under mixed precision."""
    inference: bool = False
    """Eval mode and no gradients, as under `no_grad`."""
    layout: Literal["channels_last", "strided"] | None = None
    """How the inputs lie in memory, and for `channels_last` the weights too. The values stay the same."""
    tf32: bool = False
    """Let CUDA multiply matrices in TF32."""
    memory_gib: Annotated[Positive, Field(le=MAX_MEMORY_GIB)] = DEFAULT_MEMORY_GIB
    """A case that may need more memory than this is refused."""
    matrix: dict[str, list[Any] | dict[str, Any]] = {}
    """Each combination is a variant of the case, in which `$axis` stands for the value."""
    inputs: Annotated[dict[str, InputKeys], Field(min_length=1)]
    model: Annotated[Layers, Field(min_length=1)]
    weights: str | None = None
    """Starting weights, by path: a safetensors file, an index of shards, or a PyTorch or Paddle state dict."""
    train: TrainKeys | None = None
    phases: list[PhaseKeys] = []
    expect: dict[str, Any] = {}
    """Values that the first step must give."""
    compare: list[CompareKeys] = []
    loosen: dict[str, LoosenKeys] = {}
    """Widen one tensor's allowance, with a reason that the report shows."""

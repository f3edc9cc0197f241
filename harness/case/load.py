"""From files to cases."""

import contextlib
import dataclasses
from collections.abc import Iterable
from importlib.metadata import entry_points
from pathlib import Path

from harness.errors import InputError
from harness.ops.arrays import HostArray
from harness.ops.dtypes import FLOAT32
from harness.support.documents import Document, DocumentError, validate
from harness.support.text import is_unicode, printable

from . import checks, matrix, memory
from .comparisons import comparison_of
from .files import DataFiles
from .inputs import Inputs
from .limits import GIB
from .literals import literal_array
from .model import Case, Loosened, Origin
from .nodes import GraphBuilder, UnknownOpError, unknown_ops
from .paths import GRAD, Paths
from .schema import FORMAT, CaseKeys
from .stages import Stages
from .state_dicts import read_weights

SUFFIXES = (".yaml", ".yml")
KNOWN_DIFFERENCES = "known_differences"
"""A file or folder of this name among the cases is a record of known differences, not a case."""


def shipped_suite() -> Path:
    (entry,) = entry_points(group="parity_harness.suites", name="shipped")
    return Path(entry.load().__file__).parent


def is_case_file(path: Path, folder: Path) -> bool:
    """Whether a file somewhere below a folder of cases is one of them."""
    parts = path.relative_to(folder).with_suffix("").parts
    hidden = any(part.startswith(".") or part == KNOWN_DIFFERENCES for part in parts)
    return path.suffix.lower() in SUFFIXES and not hidden


def files_below(folder: Path) -> list[Path]:
    """Its files, but for hidden ones. Links are followed, and what could hide a case is an error, not a gap."""
    files, seen, pending = [], set(), [folder]
    while pending:
        path = pending.pop()
        try:
            if path.is_file():
                files.append(path)
            elif path.is_dir() and path.resolve() not in seen:
                seen.add(path.resolve())
                pending += sorted((each for each in path.iterdir() if not each.name.startswith(".")), reverse=True)
            elif path.is_symlink() and not path.exists() and path.suffix.lower() in ("", *SUFFIXES):
                raise InputError(f"{path}: the link leads nowhere")
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
    return files


def find_case_files(paths: Iterable[Path]) -> list[Path]:
    """The files named, and the cases below the folders named, each once."""
    found: dict[Path, Path] = {}
    for path in paths:
        if path.is_dir():
            files = [file for file in files_below(path) if is_case_file(file, path)]
            if not files:
                raise InputError(f"{path}: the folder holds no .yaml case")
        elif path.is_file():
            files = [path]
        else:
            raise InputError(f"{path}: no such file or folder")
        for file in files:
            found.setdefault(file.resolve(), file)
    return list(found.values())


def load_cases(path: Path, data_dir: Path | None = None) -> list[Case]:
    """The case in a file, or each of its variants. Bad input raises `InputError` with the file and line."""
    for given in filter(None, [path, data_dir]):
        if not is_unicode(str(given)):
            raise InputError(f"{printable(str(given))}: the name is not UTF-8, so no report could hold it; rename it")
    document = Document.read(path)
    with document.locating():
        if not isinstance(document.data, dict):
            raise DocumentError((), "a case is a mapping with `inputs` and `model`")
        choices = matrix.choices(document.data)
    cases, data = [], dict[int, int]()
    for choice in choices:
        origin = Origin(matrix.variant_name(path.stem, choice), document.data, path, data_dir, choice, document.text)
        with document.locating(f"in {origin.name}: " if choice else ""):
            try:
                cases.append(case := build_case(origin))
            except UnknownOpError:
                raise InputError("\n".join(_all_unknown_ops(document, path.stem, choices))) from None
            data |= memory.data_sizes(case)
            if 2 * sum(data.values()) > case.memory_limit:
                raise DocumentError(("matrix",), "the variants' data together is past the limit, half of `memory_gib`")
    return cases


def _all_unknown_ops(document: Document, stem: str, choices: list[dict[str, str]]) -> Iterable[str]:
    """A line for each, with the first variant that has it."""
    lines: dict[str, str] = {}
    for choice in choices:
        context = f"in {matrix.variant_name(stem, choice)}: " if choice else ""
        # A variant that has another mistake is told of once these are mended.
        with contextlib.suppress(DocumentError):
            for error in unknown_ops(matrix.substituted(document.data, choice).get("model"), ("model",)):
                lines.setdefault(str(document.located(error)), str(document.located(error, context)))
    return lines.values()


def build_case(origin: Origin) -> Case:
    """Raises `DocumentError` for bad input."""
    if isinstance(version := origin.document.get("format"), int) and version > FORMAT:
        raise DocumentError(
            ("format",), f"format {version} is newer than this release's {FORMAT}; upgrade parity-harness"
        )
    keys = validate(CaseKeys, matrix.substituted(origin.document, origin.choice))
    if keys.autocast and keys.dtype != FLOAT32.name:
        raise DocumentError(("autocast",), f"autocast is for float32 weights, but `dtype` is {keys.dtype}")
    memory_limit = int(keys.memory_gib * GIB)
    files = DataFiles(origin.path, origin.data_dir, memory_limit)
    inputs = Inputs(keys, files)
    built = GraphBuilder(inputs.inputs, inputs.specs, keys.dtype, keys.autocast, memory_limit)
    last = built.add_layers(keys.model, ("model",), built.top, [next(iter(keys.inputs))])
    paths = Paths(built)
    for name, given in built.inputs.items():
        if given.carry:
            built.inputs[name] = dataclasses.replace(given, carry=paths.node(given.carry, ("inputs", name, "carry")))
    notes = [*inputs.notes, *(read_weights(keys.weights, files, built) if keys.weights is not None else ())]
    stages = Stages(keys, built, last, inputs.batch_size)
    case = Case(
        name=origin.name,
        origin=origin,
        description=keys.description or "",
        # `tags: quick, slow` is one string in YAML, and no --tags could name it.
        tags=tuple(tag for listed in keys.tags for tag in map(str.strip, listed.split(",")) if tag),
        seed=keys.seed,
        dtype=keys.dtype,
        tf32=keys.tf32,
        inputs=built.inputs,
        model=tuple(built.top.nodes),
        weights=built.weights,
        specs=built.specs,
        stages=tuple(stages.stages),
        expect={},
        comparisons=(),
        loosened={
            paths.tensor(path, ("loosen", path)): Loosened(given.factor, given.reason)
            for path, given in keys.loosen.items()
        },
        notes=tuple(notes),
        data_hash=files.hash,
        memory_limit=memory_limit,
        autocast=keys.autocast,
        inference=keys.inference,
        layout=keys.layout,
    ).on("cpu")
    checks.check_indices(case)
    for stage, location in zip(case.stages, stages.locations, strict=True):
        checks.check_stage(case, stage, location, built.locations)
    comparisons = [comparison_of(each, case, paths, ("compare", index)) for index, each in enumerate(keys.compare)]
    case = dataclasses.replace(
        case, expect=_expectations(keys, case, paths), comparisons=tuple(each for each in comparisons if each)
    )
    memory.check_memory(case, built.locations)
    return case


def _expectations(keys: CaseKeys, case: Case, paths: Paths) -> dict[str, HostArray]:
    first = next(case.stages[0].steps())
    specs, needing = case.specs_at(first.batch_size), case.needing_gradient(first)
    expected = {}
    for name, value in keys.expect.items():
        location = ("expect", name)
        path, values = paths.tensor(name, location), literal_array(value, location, f"expect: {name}")
        base = path.removesuffix(GRAD)
        shape = specs[base].shape
        if values.shape != shape and not (values.size == specs[base].size == 1):
            raise DocumentError(location, f"{name} has the shape {list(shape)}, not {list(values.shape)}")
        if base != path and base not in needing:
            raise DocumentError(location, f"{base} needs no gradient; it is frozen, or an input lacks `requires_grad`")
        expected[path] = values.astype(float).reshape(shape)
    return expected

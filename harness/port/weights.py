"""The values that each side starts a step from. Where one stores a value in a narrower dtype, both start from that."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from harness.adapter.models import Given, Model
from harness.compare.pairing import Pair, Pairing
from harness.ops.arrays import HostArray
from harness.ops.dtypes import FLOAT32, FLOAT64, FLOATS

from .arguments import Batch

Weights = dict[str, HostArray]
BATCHES_SEEN = "num_batches_tracked"
"""Without a momentum, PyTorch's batch norm weighs a new batch by this count, so it belongs to the statistics."""
_MOSTLY = 0.9


def narrowest(dtypes: Iterable[str]) -> str:
    return max((name for name in dtypes if name in FLOATS), key=lambda name: FLOATS[name].unit, default=FLOAT32.name)


def usual_dtype(model: Model) -> str | None:
    """That of most of its weights."""
    sizes, weights = Counter[str](), model.weights.values()
    for weight in [each for each in weights if not each.is_buffer] or weights:
        sizes[weight.dtype] += int(np.prod(weight.shape))
    return next((name for name, _ in sizes.most_common() if name in FLOATS), None)


def rounded(values: HostArray, dtypes: Iterable[str]) -> HostArray:
    """To what each of the dtypes can hold."""
    for name in sorted(set(dtypes) & FLOATS.keys() - {FLOAT64.name}):
        if name != values.dtype.name and values.dtype.kind == "f":
            values = values.astype(name).astype(np.float32)
    return values


def are_alike(ours: HostArray, theirs: HostArray, dtypes: Iterable[str], is_table: bool = False) -> bool:
    """One is the other, rounded. A table of sines is off by the rounding of its angles, which grow with its length."""
    if ours.size != theirs.size:
        return False
    ours, theirs, dtype = ours.ravel(), theirs.ravel(), FLOATS[narrowest(dtypes)]
    if np.array_equal(ours, theirs, equal_nan=True):
        return True
    relative = 2 * dtype.unit + 16 * FLOAT32.unit * is_table
    return bool(np.allclose(ours, theirs, relative, 2.0**-24 * (dtype.name == "float16"), equal_nan=True))


def _is_same_table(ours: HostArray, theirs: HostArray, dtypes: list[str]) -> bool:
    if ours.size == theirs.size and FLOATS[narrowest(dtypes)].is_half:
        # A base that is 1% off moves no element by more than a rounding, but it moves most of them.
        same = rounded(ours, dtypes).ravel() == rounded(theirs, dtypes).ravel()
        if same.mean() < _MOSTLY:
            return False
    if are_alike(ours, theirs, dtypes, is_table=True):
        return True
    if ours.size != theirs.size or np.squeeze(ours).ndim < 2 or ours.dtype.kind != "f" or not np.abs(ours).max() <= 1:
        return False
    slack = 2 * FLOATS[narrowest(dtypes)].unit + 4 * FLOAT32.unit * max(ours.shape)
    return bool(np.abs(ours.ravel() - theirs.ravel()).max() <= slack)


def holds(pair: Pair, ours: Weights, theirs: Weights) -> bool:
    """Whether the port has the reference's values there."""
    dtypes = [pair.reference.weight.dtype, pair.port.weight.dtype]
    one, other = pair.of_reference(ours), pair.of_port(theirs)
    if pair.is_direct:
        one, other = ours[pair.reference.weight.name], theirs[pair.port.weight.name]
    # Most weights that differ do so from their first row on.
    if one.ndim > 1 and not pair.port.weight.is_buffer and not are_alike(one[0], other[0], dtypes):
        return False
    return _is_same_table(one, other, dtypes) if pair.port.weight.is_buffer else are_alike(one, other, dtypes)


def own_tables(pairing: Pairing, ours: Weights, theirs: Weights) -> frozenset[str]:
    """The port's buffers that its code computes, and computes otherwise. Copying over them would hide a slip."""
    kept, stated = set(), [id(match) for match in pairing.matches[: pairing.stated]]
    for pair in pairing.pairs:
        if pair.port.weight.is_buffer and not pair.role.startswith("running") and id(pair.match) not in stated:
            value = pair.of_port(theirs).real
            is_blank = not value.any() or (value == 1).all()
            # Random draws hold no whole numbers, and are not all short decimals.
            is_short = np.allclose(value, np.round(value, 4), 2 * FLOAT32.unit, 0)
            if ((value == np.round(value)).any() or is_short) and not is_blank and not holds(pair, ours, theirs):
                kept.add(pair.port.weight.name)
    return frozenset(kept)


def shared_tables(models: tuple[Model, Model], ours: Weights, theirs: Weights) -> dict[str, str]:
    """From each table outside the port's checkpoint to the reference's that is the same but for rounding."""
    tables, shared = [[each for each in model.weights.values() if each.is_buffer] for model in models], {}
    for table in tables[1]:
        candidates = (each for each in tables[0] if not (table.persistent and each.persistent))
        for other in sorted(candidates, key=lambda each: each.name != table.name):
            if _is_same_table(ours[other.name], theirs[table.name], [table.dtype, other.dtype]):
                shared[table.name] = other.name
                break
    return shared


def starts(
    models: tuple[Model, Model], pairing: Pairing, tables: Mapping[str, str], ours: Weights, theirs: Weights
) -> tuple[Weights, Weights]:
    """The reference's weights for both sides. What has no counterpart stays as it is."""
    ours, described = dict(ours), [model.weights for model in models]
    links = [(pair.reference.weight.name, pair.port.weight.name) for pair in pairing.pairs]
    for source, target in [*links, *((source, target) for target, source in tables.items())]:
        dtypes = [described[0][source].dtype, described[1][target].dtype]
        if dtypes[0] != dtypes[1] and target not in pairing.kept:
            ours[source] = rounded(ours[source], dtypes)
    _tie_like_the_port(pairing, ours)
    shared = {target: ours[source].reshape(theirs[target].shape) for target, source in tables.items()}
    for match in pairing.matches:
        source, target = (f"{unit.layer.path}.{BATCHES_SEEN}".lstrip(".") for unit in match)
        if source in ours and target in theirs:
            shared[target] = ours[source].reshape(theirs[target].shape)
    return ours, theirs | pairing.convert(ours, theirs) | shared


def _tie_like_the_port(pairing: Pairing, ours: Weights) -> None:
    """One weight of the port cannot hold the values of two. The tying is a finding of its own."""
    for first, *others in pairing.shared():
        if first.port.weight.trainable and str(first.port) == str(others[0].port):
            tied = np.empty(first.port.weight.shape, ours[first.reference.weight.name].dtype)
            first.port.put(tied, first.of_reference(ours))
            for pair in others:
                ours[pair.reference.weight.name] = own = np.array(ours[pair.reference.weight.name])
                pair.reference.put(own, pair.port.take(tied))


def fitted(batches: tuple[Batch, Batch], models: tuple[Model, Model]) -> tuple[Batch, Batch]:
    """A float array takes the dtype of a side's weights, and so does a tensor that has the other side's."""
    usual = [usual_dtype(model) for model in models]

    def dtype_for(given: Given, side: int) -> str:
        wanted = usual[side] or (usual[1 - side] if given.original is None else None)
        takes_it = given.original is None or given.dtype == usual[1 - side]
        return wanted if given.dtype in FLOATS and wanted and takes_it else given.dtype

    def fit(side: int) -> Batch:
        def change(label: str, given: Given) -> Given:
            dtypes = [dtype_for(given, each) for each in (0, 1)]
            values = given.values if dtypes == [given.dtype] * 2 else rounded(given.values, dtypes)
            return replace(given, values=values, dtype=dtypes[side])

        return batches[side].mapped(change)

    return fit(0), fit(1)


def jittered(
    values: HostArray, size: float, seed: int, dtypes: Iterable[str] = (), moves_zeros: bool = False
) -> HostArray:
    """Each element moves by about that share of itself. A negative size moves it the other way."""
    if values.dtype.kind != "f" or not values.size:
        return values
    noise = np.random.default_rng([seed, values.size]).standard_normal(values.shape, np.float32) * size
    scale = np.abs(values) + (np.abs(np.nan_to_num(values, posinf=0, neginf=0)).mean() or 1.0) * moves_zeros
    return rounded(np.where(np.isfinite(values), values + noise * scale, values).astype(values.dtype), dtypes)

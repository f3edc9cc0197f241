"""How much memory it takes to run and audit a case, from its shapes alone."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from harness.graph.nodes import all_nodes
from harness.graph.shapes import input_specs
from harness.ops import Spec
from harness.support.documents import DocumentError, Location

from .limits import GIB
from .model import Case
from .sources import Fixed, Table
from .training import Stage

# Bytes for one element. It is held by the framework, by the record, and by the referee as a float64 with its bound,
# each with a gradient. The search for a fault's cause holds it several times more. `benchmarks/memory.py` sets these
# figures against real peaks.
_VALUE = 120
_WORKING = 60
"""Of a kernel's working space, and of the gradient that each reader of a tensor sends to it."""
_IN_USE = 150
"""More for the one node that is being checked."""
_WEIGHT = 200
_UPDATE = 250
"""More for a weight that an optimizer trains."""
_UPDATE_IN_USE = 600
"""More for the one weight whose update is being checked."""
_KEPT = 8

# Bytes of Python objects.
_TENSOR = 40_000
_STEP = 500
_SAMPLE = 100


class Share(NamedTuple):
    size: int
    subject: str
    location: Location


def estimate(case: Case) -> int:
    return sum(share.size for share in _shares(case, {}))


def data_sizes(case: Case) -> dict[int, int]:
    """The bytes of each array that the case holds, by its identity, since variants share arrays."""
    sources = [each.source for each in case.inputs.values()] + [each.source for each in case.weights.values()]
    arrays = [each.rows.values for each in sources if isinstance(each, Table)]
    arrays += [each.values for each in sources if isinstance(each, Fixed)]
    owners = [array.base if isinstance(array.base, np.ndarray) else array for array in arrays]
    return {id(array): array.nbytes for array in owners}


def check_memory(case: Case, nodes: Mapping[str, Location]) -> None:
    shares, limit = _shares(case, nodes), case.memory_limit
    if (total := sum(share.size for share in shares)) > limit:
        largest = max(shares, key=lambda share: share.size)
        raise _refusal(total, limit, f"the largest part is for {largest.subject}", largest.location)


def check_working_space(elements: int, limit: int, subject: str, location: Location) -> None:
    """For a node that is refused before anything is made for it."""
    if (size := elements * (_WORKING + _IN_USE)) > limit:
        raise _refusal(size, limit, f"that is the working space of {subject} alone", location)


def _refusal(size: int, limit: int, reason: str, location: Location) -> DocumentError:
    return DocumentError(
        location,
        f"the case may need {size / GIB:,.1f} GiB of memory, and the limit is {limit / GIB:g} GiB; {reason}. "
        "Make it smaller, or raise the limit with `memory_gib`",
    )


def _shares(case: Case, nodes: Mapping[str, Location]) -> list[Share]:
    sizes = {(stage.places, size) for stage in case.stages for size in (None, *stage.batch_sizes)}
    steps = (list(_of_step(case, case.specs_at(size), places, nodes)) for places, size in sorted(sizes, key=str))
    return [*max(steps, key=lambda shares: sum(share.size for share in shares)), *_between_steps(case)]


def _of_step(case: Case, specs: Mapping[str, Spec], places: int, nodes: Mapping[str, Location]) -> Iterator[Share]:
    in_use = [Share(0, "", ())]
    for name in case.inputs:
        yield Share(places * (_VALUE * specs[name].size + _TENSOR), f"input {name!r}", ("inputs", name))
        in_use.append(Share(_IN_USE * specs[name].size, f"input {name!r}", ("inputs", name)))
    counted: set[str] = set()
    optimizers = [each.optimizer for stage in case.stages for each in stage.objectives if each.optimizer]
    trained = {path for optimizer in optimizers for path in optimizer.parameters}
    for node in all_nodes(case.model):
        subject, location = f"node {node.name!r} ({node.op.name})", nodes.get(node.name, ())
        inputs = input_specs(node, specs)
        working, output = node.op.working_elements(*inputs), specs[node.name].size
        weights = [specs[path].size for path in node.weights.values() if path not in counted]
        shared = [specs[path].size for path in node.weights.values() if path in counted]
        updated = [specs[path].size for path in node.weights.values() if path in trained and path not in counted]
        counted.update(node.weights.values())
        held = _VALUE * output + _WORKING * (working + sum(each.size for each in inputs) + sum(shared))
        held += _WEIGHT * sum(weights) + _UPDATE * sum(updated) + _TENSOR * (1 + len(node.weights))
        yield Share(places * held, subject, location)
        largest = max([working, output, *weights, *(each.size for each in inputs)])
        in_use.append(Share(max(_IN_USE * largest, _UPDATE_IN_USE * max(updated, default=0)), subject, location))
    yield max(in_use, key=lambda share: share.size)


def _between_steps(case: Case) -> Iterator[Share]:
    yield Share(2 * sum(data_sizes(case).values()), "the data files", ("inputs",))
    yield Share(_STEP * sum(stage.length for stage in case.stages), "the record of each step", ("train",))
    yield Share(max(_of_loader(case, stage) for stage in case.stages), "the loader", ("train", "loader"))
    weights = sum(case.specs[path].size for path in case.weights)
    # Each phase leaves its optimizers' history.
    yield Share(_WEIGHT // 2 * weights * (len(case.stages) - 1), "the weights of each phase", ("phases",))
    sizes = {size for stage in case.stages for size in stage.batch_sizes}
    specs = case.specs_at(max(sizes)) if sizes and case.comparisons else case.specs
    for index, comparison in enumerate(case.comparisons):
        stages = [stage for stage in case.stages if comparison.stage in (None, stage.name)]
        steps = sum(stage.length for stage in stages) if comparison.at == "all" else 1
        paths = [path.removesuffix(".grad") for path in comparison.tensors]
        kept = sum(_KEPT * max(specs[path].size, case.specs[path].size) + _STEP for path in paths)
        yield Share(2 * steps * kept, "the tensors that `compare` keeps", ("compare", index))


def _of_loader(case: Case, stage: Stage) -> int:
    if not (loader := stage.loader):
        return 0
    batch = sum(_KEPT * case.specs[name].size for name, given in case.inputs.items() if given.batched)
    ahead = min(loader.batches, loader.capacity if loader.kind == "generator" else 2 * loader.workers)
    return _SAMPLE * loader.samples + (ahead + 1) * (2 * batch + _STEP * loader.batch_size)

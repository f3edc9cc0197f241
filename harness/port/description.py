"""What a result says of the comparison itself: the pairing, the inputs, the modules and the command."""

import shlex
import sys
from collections.abc import Iterator

from harness.compare.pairing import Pair, Pairing
from harness.results import Input, ModuleCalls, WeightPair
from harness.support.current_test import current_test

from .arguments import Batch
from .passes import Side
from .wording import node_name


def weight_pairs(pairing: Pairing) -> Iterator[WeightPair]:
    for pair in pairing.pairs:
        conversion = "the port keeps its own" if pair.port.weight.name in pairing.kept else _conversion(pair)
        yield WeightPair(reference=str(pair.reference), name=str(pair.port), conversion=conversion)
    ours, theirs = pairing.unpaired()
    yield from (WeightPair(reference=str(piece), name=None) for unit in ours for piece in unit.pieces.values())
    yield from (WeightPair(reference=None, name=str(piece)) for unit in theirs for piece in unit.pieces.values())


def _conversion(pair: Pair) -> str:
    ours, theirs = pair.reference, pair.port
    steps = {
        "transposed": ours.transposed != theirs.transposed,
        "cut from a fused weight": ours.rows is not None and theirs.rows is None,
        "joined into a fused weight": ours.rows is None and theirs.rows is not None,
        "reordered by head": ours.heads != theirs.heads,
        f"reshaped from {list(ours.shape)} to {list(theirs.shape)}": ours.shape != theirs.shape,
    }
    return ", ".join(text for text, applies in steps.items() if applies)


def inputs_of(batch: Batch) -> list[Input]:
    described = ((name, f"{given.dtype} {list(given.values.shape)}") for name, given in batch.tensors.items())
    return [Input(name=name, description=text) for name, text in described]


def modules_of(sides: tuple[Side, Side], pairing: Pairing) -> list[ModuleCalls]:
    """The port's, with the calls of each that the referee judged."""
    counterparts = {theirs.layer.path: ours.layer.path for ours, theirs in pairing.matches}
    ours, judged = sides[0].layers, {each.path: each for each in sides[1].kernels.tally.modules}
    modules = []
    for layer in sides[1].model.layers:
        own = judged.get(layer.path) or judged.get(node_name(layer)) or ModuleCalls(path=layer.path)
        reference = counterparts.get(layer.path, layer.path if layer.path in ours else None)
        modules.append(own.model_copy(update={"path": layer.path, "type": layer.title, "reference": reference}))
    return modules


def calling_command() -> str | None:
    """The test or the script that asked for the comparison. An interactive session has no command."""
    if test := current_test():
        return shlex.join(["pytest", test])
    is_script = bool(sys.argv and sys.argv[0].endswith(".py")) and "ipykernel" not in sys.modules
    return shlex.join(sys.orig_argv) if is_script else None

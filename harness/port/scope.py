"""What a verdict covers, and what it does not."""

from collections import Counter
from collections.abc import Iterator

from harness.adapter.models import Layer
from harness.compare.findings import NAMES
from harness.compare.settings import describe_differences, differences
from harness.ops.dtypes import FLOATS
from harness.support.text import counted, listed

from .comparison import ModelComparison
from .description import weight_pairs
from .step import Step
from .wording import node_name

_MODES = {True: "train mode", False: "eval mode", None: "no mode"}
_OF_LAYOUT = ("batch_first", "data_format", "training", "dim", "start_dim", "end_dim")


def scope_of(comparison: ModelComparison, is_green: bool) -> dict[str, str]:
    if (step := comparison.first) is None:
        return {}
    scope = {
        "Precision": _precision(comparison, step),
        "Passes": _passes(comparison, step),
        "Gradients that were not compared": _other_inputs(step),
        "Weights": _weights(comparison, step),
        "Randomness": _randomness(step),
        "Without a shadow": _gaps(step),
    }
    if is_green:
        scope["Maths"] = f"the two sides' exact results agree to {max(step.maths.largest, 1e-11):.1g} of their size"
        scope["Kernels"] = _kernels(comparison)
        scope["Plain runs"] = _plain_runs(comparison, step)
        unreached = list(dict.fromkeys([*_other_settings(comparison), *comparison.other_update_settings]))
        unreached += _other_ignored_labels(step) if not any("ignore_index" in each for each in unreached) else []
        scope["Settings that differ, to no effect on these inputs"] = listed(unreached) if unreached else ""
    return {heading: text for heading, text in scope.items() if text}


def _by_side(texts: list[str]) -> str:
    return (
        f"{texts[0]} on both sides" if texts[0] == texts[1] else f"{texts[0]} in the reference, {texts[1]} in the port"
    )


def _precision(comparison: ModelComparison, step: Step) -> str:
    said = []
    for side, model in enumerate(comparison.models):
        dtype, stored = step.runs.dtype(side, step.outcomes[side]), {each.dtype for each in model.weights.values()}
        said.append(
            dtype if dtype in stored or not stored else f"{dtype} products of {'/'.join(sorted(stored))} weights"
        )
    return _by_side(said)


def _passes(comparison: ModelComparison, step: Step) -> str:
    ours, request = step.outcomes[0], comparison.request
    modes = [_MODES[model.layers[0].settings.get("training")] for model in comparison.models]
    quantities = Counter(each.kind for each in step.runs.traces(step.outcomes)[0].quantities.values())
    parts = [f"forward ({_by_side(modes)})" if set(modes) != {"no mode"} else "forward"]
    if count := quantities["gradient"]:
        start = "the loss" if ours.loss else "random gradients of the outputs"
        parts.append(f"backward from {start} ({counted(count, 'gradient')})")
    else:
        parts.append("no backward pass")
    parts += ["updates from the reference's gradients"] * bool(request.optimizers)
    steps = f"; {comparison.steps} steps, each from the reference's weights" * (comparison.steps > 1)
    return ", ".join(parts) + steps


def _other_inputs(step: Step) -> str:
    inputs, runs = step.runs.batches[0].inputs, step.runs
    # A tensor that is given twice has one gradient.
    compared = {id(runs.batches[0].tensors[label]) for label, _, _ in runs.compared_inputs(step.outcomes)}
    labels = [label for label, given in inputs.items() if given.dtype in FLOATS and id(given) not in compared]
    if not labels or not step.outcomes[0].gradients:
        return ""
    if not runs.has_same_inputs and not compared:
        return f"those of {listed(labels)}, as they could not be matched with the port's own inputs"
    return f"those of {listed(labels)}. To compare one, give it as a tensor that needs a gradient"


def _weights(comparison: ModelComparison, step: Step) -> str:
    if not step.runs.copies:
        return "they do not pair, so each side ran with its own, and their gradients were not compared"
    pairs = comparison.pairing.pairs
    if not pairs:
        return ""
    conversions = Counter(each.conversion for each in weight_pairs(comparison.pairing) if each.conversion)
    said = [f"{len(pairs)} paired" + "".join(f", {count} {text}" for text, count in conversions.most_common(4))]
    count = len(comparison.replaced)
    verb = "was" if count == 1 else "were"
    said.append(f"{count} of the port's {verb} replaced by the reference's" if count else "the port already held them")
    described = [model.weights for model in comparison.models]
    links = [(pair.reference.weight.name, pair.port.weight.name) for pair in pairs]
    tables = [
        target
        for target, source in comparison.tables.items()
        if described[0][source].dtype != described[1][target].dtype
    ]
    if tables or any(described[0][source].dtype != described[1][target].dtype for source, target in links):
        said.append(
            "both sides start from the values as the narrower one rounds them"
            + f", {listed(tables)} too" * bool(tables)
        )
    return "; ".join(said)


def _randomness(step: Step) -> str:
    draws = [each.draws for each in step.outcomes]
    said = []
    if step.maths.is_without_dropout:
        said.append(
            "the dropout masks could not be shared, so the sides were compared with dropout off, and by its rates and"
            " places; its place inside a fused layer, or on a tensor that needs no gradient, was not judged"
        )
    elif any(each.kinds("mask") for each in draws):
        said.append("dropout was on, with the same masks on both sides")
    if changed := sum(each.changed_choices for each in step.outcomes):
        said.append(f"in {counted(changed, 'call')} a near tie was settled as the exact maths settles it")
    return "; ".join(said)


def _gaps(step: Step) -> str:
    said = [
        f"{listed(list(outcome.gaps))} in the {name}"
        for name, outcome in zip(NAMES, step.outcomes, strict=True)
        if outcome.gaps
    ]
    dtypes = sorted({dtype for outcome in step.outcomes for dtype in outcome.gaps.values()})
    return f"{'; '.join(said)}. So a slip below the rounding of {'/'.join(dtypes)} is missed" if said else ""


def _kernels(comparison: ModelComparison) -> str:
    counts = [counted(side.kernels.tally.calls, "call") for side in comparison.sides]
    return (
        f"the referee judged {_by_side(counts)}: the first small call of each kind, and each whose result is further"
        " from its shadow than its inputs explain"
    )


def _plain_runs(comparison: ModelComparison, step: Step) -> str:
    kinds = dict.fromkeys("with gradients" if how.with_gradients else "without gradients" for how in step.plain_runs)
    said = [f"each side also ran with nothing attached, {' and '.join(kinds)}"] * bool(kinds)
    for name, model in zip(NAMES, comparison.models, strict=True):
        said += [f"the {name}'s compiled form was held to its eager form only within rounding"] * model.is_compiled
        said += [f"the {name}'s skipping of padded positions was switched off"] * (
            model.has_inference_path and len(kinds) > 1
        )
    return "; ".join(said)


def _other_ignored_labels(step: Step) -> list[str]:
    """Of the loss functions that were called, which no layer describes."""
    ours, theirs = (" and ".join(map(str, sorted(each.ignored_labels))) for each in step.outcomes)
    is_other = bool(ours and theirs and ours != theirs)
    return [f"ignore_index is {ours} in the reference and {theirs} in the port (loss)"] * is_other


def _other_settings(comparison: ModelComparison) -> Iterator[str]:
    ours, theirs = (side.layers for side in comparison.sides)
    pairs: list[tuple[Layer, Layer]] = [(one.layer, other.layer) for one, other in comparison.pairing.matches]
    pairs += [(ours[path], layer) for path, layer in theirs.items() if path in ours and ours[path].title == layer.title]
    is_alike, said = comparison.models[0].framework == comparison.models[1].framework, set[str]()
    for one, other in pairs:
        if one.op != other.op:
            continue
        settings = [dict(one.settings), dict(other.settings)]
        for name in one.settings.keys() ^ other.settings.keys() if is_alike and one.title == other.title else ():
            for each in settings:
                each.setdefault(name, "not set")
        for name in sorted(set(differences(*settings)) - set(_OF_LAYOUT)):
            text = str(describe_differences(settings[0], settings[1], [name]))
            if text.removeprefix("config.") not in said:
                said.add(text.removeprefix("config."))
                yield f"{text} ({node_name(other)})"

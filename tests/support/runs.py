"""Results made up for the tests of the gate and the reports."""

import math
import random

from harness.results import (
    CaseInfo,
    ComparisonResult,
    Drift,
    Element,
    Finding,
    Heat,
    Input,
    Known,
    ModuleCalls,
    Reference,
    Remark,
    Result,
    Run,
    UnjudgedCalls,
    WeightPair,
)

ADAPTERS = [
    *("dygraph", "static", "to-static", "torch", "torch-export", "torch-compile"),
    *("paddle", "paddle-static", "paddle-to-static", "paddle-sot"),
]
OPS = ["conv2d", "batch_norm", "relu", "max_pool2d", "flatten", "linear", "gelu", "softmax", "layer_norm"]
BIASED = Known(id="biased-variance", reason="It keeps the biased variance.", link="https://example.org/1")


def finding(**fields):
    place = {"step": 0, "node": "bn", "op": "batch_norm", "phase": "state", "tensor": "bn.running_var"}
    return Finding(**place | fields)


def cell(status="pass", case="cnn", adapter="torch", device="cpu", **fields):
    if status != "pass":
        fields.setdefault("reason", f"the reason for {status}")
    return Result(case=case, adapter=adapter, device=device, status=status, **fields)


def script_cell(status="fail", case="train.py", **fields):
    """A cell with every part that a user's own script or models can give."""
    parts = {"attention.q_proj": "Linear", "attention": "Attention", "mlp.up_proj": "Linear", "mlp.down_proj": "Linear"}
    modules = [
        ModuleCalls(path=f"layers.{layer}.{part}", type=kind, judged=5, worst_ratio=0.25)
        for layer in range(12)
        for part, kind in parts.items()
    ]
    modules[9].worst_ratio, modules[9].not_judged, modules[9].reference = 310.0, 3, "blocks.2.attn"
    wrong = finding(step=6, node="layers.2.attention", op="softmax", phase="forward", tensor="scores", ratio=310.0)
    wrong.cause, wrong.source, wrong.other_source = "the scale is 1/8, not 1/4", "new.py:41", "old.py:38"
    pairing = [
        WeightPair(reference="blocks.0.q.weight", name="layers.0.attention.q_proj.weight", conversion="transposed"),
        WeightPair(reference="blocks.0.q.bias", name=None),
    ]
    reference = Reference(name="python old.py", losses=[2.0, 1.5, 1.25, 1.0], parts_at=6, first_step=5, pairing=pairing)
    defaults = {
        "findings": [wrong] * (status != "pass"),
        "losses": [2.0, 1.625, 1.5],
        "modules": modules,
        "remarks": [Remark(kind="lost_update", message="Rounding loses 31% of a step.", size=0.31, source="new.py:9")],
        "unjudged_calls": [UnjudgedCalls(name="fused_rope", calls=3, reason="an outside kernel", source="rope.py:7")],
        "inputs": [Input(name="input_ids", description="int64 [2, 128]")],
        "scope": {"Precision": "bfloat16"},
        "reference": reference,
        "command": 'parity diff "python old.py" "python new.py"',
    }
    return cell(status, case, **defaults | fields)


def run_of(*results, **fields):
    return Run(results=list(results), **fields)


def save(run, path):
    path.write_text(run.model_dump_json(), encoding="utf-8")
    return str(path)


def large_run(cases, adapters=ADAPTERS, steps=50, nodes=12, seed=0):
    """A run with every field filled by noise, which compresses worse than real results do."""
    rng = random.Random(seed)
    run = Run(started="2026-03-02T02:00:00+00:00", adapters=adapters, catalogue=[*OPS, "adam", "lstm"])
    run.environment = {"python": "3.11.9", "threads": 1}
    for number in range(cases):
        name = f"model_{number:04}"
        layers = {f"{op}_{at}": op for at, op in enumerate(rng.choices(OPS, k=nodes))}
        source = "".join(f"  - {{op: {op}, name: {node}}}\n" for node, op in layers.items())
        run.cases[name] = CaseInfo(
            description=f"Generated model number {number}.",
            tags=[rng.choice(["vision", "text", "ops"])],
            path=f"cases/{name}.yaml",
            hash=rng.randbytes(32).hex(),
            ops=sorted(set(layers.values())),
            optimizers=["adam"],
            source=f"model:\n{source}train: {{steps: {steps}, optimizer: {{type: adam}}}}\n",
        )
        losses = [2.3 * math.exp(-3 * step / steps) + rng.uniform(0, 0.2) for step in range(steps)]
        sketch = [rng.gauss(0, 1) for _ in range(32)]
        cells = [_noisy_cell(rng, name, adapter, layers, losses, sketch) for adapter in adapters]
        cells[0].nudge_drift = Drift(loss=3e-7, parameters=2e-7)
        run.results += cells
    return run


def _noisy_cell(rng, name, adapter, layers, losses, sketch):
    status = rng.choices(["pass", "known", "fail"], [85, 10, 5])[0]
    result = cell(status, name, adapter, worst_ratio=rng.uniform(0.05, 0.3), seconds=rng.uniform(0, 3))
    result.losses = [loss * (1 + rng.gauss(0, 1e-8) * (1 + step)) for step, loss in enumerate(losses)]
    result.sketch = [value + rng.gauss(0, 1e-6) for value in sketch]
    result.digest, result.framework_version = rng.randbytes(16).hex(), "1.2.3"
    result.command = f"parity run cases/{name}.yaml --adapters {adapter} --device cpu"
    result.comparisons = [ComparisonResult(description="loss equals dygraph's", tolerance="rtol 1e-5", passed=True)]
    nodes, span = list(layers), math.ceil(len(losses) / 25)
    shown = {"forward": nodes, "backward": nodes, "state": nodes[:2], "update": nodes[::2]}
    for phase, rows in shown.items():
        ratios = [[round(10 ** rng.uniform(-3, -0.5), 4) for _ in losses[::span]] for _ in rows]
        result.heat[phase] = Heat(nodes=rows, steps_per_column=span, ratios=ratios)
    if status != "pass":
        node = nodes[0]
        result.heat["state"].ratios[0][-1] = ratio = rng.uniform(2, 500)
        worst = [Element(index=[at], value=rng.random(), expected=rng.random(), allowance=1e-6) for at in range(5)]
        result.reason = f"At step 0, {node}.running_var is {worst[0].value:.7g}, not {worst[0].expected:.7g}."
        found = finding(node=node, op=layers[node], message=result.reason, ratio=ratio, worst=worst)
        found.cause = "running variance divides by n, not n-1"
        found.known = BIASED if status == "known" else None
        result.findings = [found]
    return result

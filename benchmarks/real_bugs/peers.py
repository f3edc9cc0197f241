"""The other tools, each with its defaults. Each is given the reference, and what it raises first is scored."""

import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import torch

from .listing import Alarm, Bug, Outcome
from .running import final_results, forked, model_of


def assert_close(bug: Bug, form: str) -> Outcome:
    for each in ("reference", form):
        forked(_save_results, bug, each)
    expected, actual = torch.load("reference.pt"), torch.load(f"{form}.pt")
    # It would fail on the dtypes alone. The narrower one has the wider tolerance.
    narrowest = min((each.dtype for each in (*expected.values(), *actual.values())), key=lambda each: each.itemsize)
    expected, actual = ({name: each.to(narrowest) for name, each in side.items()} for side in (expected, actual))
    try:
        torch.testing.assert_close(actual, expected)
    except AssertionError as error:
        return Outcome(Alarm(str(error)))
    return Outcome()


def _save_results(bug: Bug, form: str) -> None:
    if not Path(f"{form}.pt").exists():
        torch.save(final_results(bug, form), f"{form}.pt")


def msprobe(bug: Bug, form: str) -> Outcome:
    for each in ("reference", form):
        if not Path(f"{each}_dump").exists():
            forked(_dump, bug, each)
    forked(_compare_dumps, form)
    (table,) = Path(f"{form}_compared").glob("*.csv")
    with table.open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    if not any(row["Result"] in ("pass", "error", "warning") for row in rows):
        return Outcome(error="it compared no call")
    for row in rows:
        if row["Result"] in ("error", "warning"):
            call = re.split(r"\.(?:input|output)\.", row["NPU Name"])[0]
            stack = next(each["NPU_Stack_Info"] for each in rows if each["NPU Name"].startswith(call))
            sources = [f"{file}:{line}" for file, line in re.findall(r"File (\S+), line (\d+)", stack)]
            return Outcome(Alarm(f"{row['Result']} at {row['NPU Name']}: {row['Err_message']}", sources, [call]))
    return Outcome()


def _dump(bug: Bug, form: str) -> None:
    from msprobe.pytorch import PrecisionDebugger

    debugger = PrecisionDebugger(dump_path=f"{form}_dump")
    debugger.start()
    final_results(bug, form)
    debugger.stop()


def _compare_dumps(form: str) -> None:
    from msprobe.msprobe import main

    (target,), (golden,) = (Path(f"{each}_dump").rglob("dump.json") for each in (form, "reference"))
    sys.argv = ["msprobe", "compare", "-tp", str(target), "-gp", str(golden), "-o", f"{form}_compared"]
    main()


def padiff(bug: Bug, form: str) -> Outcome:
    Path("log.txt").write_text("")
    if forked(_auto_diff, bug, form):
        return Outcome()
    said = Path("log.txt").read_text()
    summary = said.partition("FAILED !!!")[2].partition("[AutoDiff] Check model struct")[0]
    if not (blamed := re.search(r"Type of layer is\s*: (.*)", summary)):
        return Outcome(Alarm(said)) if "Diff found" in said else Outcome(error=said)
    # It gives the call's stack, and a class in place of a path. The layers that the bugs name are called `norm`.
    sources = [f"{file}:{line}" for file, line in re.findall(r"File (\S+): (\d+)", said)]
    return Outcome(Alarm(summary.strip(), sources, re.findall(r"norm", blamed[1], re.IGNORECASE)))


def _auto_diff(bug: Bug, form: str) -> bool:
    # It empties a folder under the first entry of the path, and writes there.
    sys.path.insert(0, str(Path.cwd()))
    import paddle
    from padiff import auto_diff

    inputs = bug.load().INPUTS
    both = [{name: make(each) for name, each in inputs.items()} for make in (paddle.to_tensor, torch.tensor)]
    agree: bool = auto_diff(model_of(bug, form), model_of(bug, "reference"), both)
    sys.stdout.flush()
    return agree


def traincheck(bug: Bug, form: str) -> Outcome:
    if not Path("invariants.json").exists():
        _collect(bug, "reference")
        _traincheck("infer_engine", "-f", "reference_trace", "-o", "invariants.json")
    _collect(bug, form, "--invariants", "invariants.json")
    _traincheck("checker", "-f", f"{form}_trace", "-i", "invariants.json", "-o", f"{form}_checked")
    failed = Path(f"{form}_checked", f"{form}_trace", "failed.log").read_text()
    violations = json.loads("[" + failed.replace("\n}\n{", "},{") + "]")
    if not violations:
        return Outcome()
    first = min(violations, key=lambda each: each["detection_time"])["invariant"]["text_description"]
    return Outcome(Alarm(f"{len(violations)} invariants are violated, first: {first}", places=[first], cause=first))


def _collect(bug: Bug, form: str, *options: str) -> None:
    """It passes the script no argument, and puts only the script's folder on the path."""
    Path(f"{form}.py").write_text(bug.path.read_text().replace("sys.argv[1]", repr(form)))
    if not Path("benchmarks").exists():
        Path("benchmarks").symlink_to(Path(__file__).parents[1])
    options = "--models-to-track", "model", "--output-dir", f"{form}_trace", *options
    _traincheck("collect_trace", "--pyscript", f"{form}.py", *options)
    # Its own status is 0 after the script has failed.
    if "Traceback (most recent call last)" in Path(f"{form}_trace", "program_output.txt").read_text():
        raise RuntimeError(f"the {form} form raises an exception under TrainCheck")


def _traincheck(module: str, *arguments: str) -> None:
    with Path("log.txt").open("a") as log:
        subprocess.run([sys.executable, "-m", f"traincheck.{module}", *arguments], stdout=log, stderr=log, check=True)

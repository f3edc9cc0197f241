"""`parity audit` on whole commands."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest
from click.testing import CliRunner

from harness.cli import main
from support.projects import are_gone, wait_for

TRAINING = """
import os, sys, time, torch
from torch import nn

def train(model, steps=1000, each=lambda step: None, seed=0):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    torch.manual_seed(seed)
    for step in range(steps):
        loss = model(torch.randn(4, 8)).square().mean()
        loss.backward()
        each(step)
        print("loss", loss.item().hex())
        optimizer.step()
        optimizer.zero_grad()

def net():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Tanh(), nn.Linear(8, 2))
"""
RANKS = """
def rank(index, slip):
    torch.distributed.init_process_group("gloo", f"file://{os.getcwd()}/meeting", rank=index, world_size=2)
    model = net()
    if slip:
        torch.nn.parallel.DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, ["3.bias"])
    train(nn.parallel.DistributedDataParallel(model), seed=index)
"""


def audit(project, script, *options, start=TRAINING, command=(sys.executable, "train.py")):
    (project.root / "train.py").write_text(start + textwrap.dedent(script))
    ran = CliRunner().invoke(main, ["audit", *options, "--", *command], catch_exceptions=False)
    (result,) = project.report().results
    return ran, result


def losses(output):
    return [line for line in output.splitlines() if line.startswith("loss")]


def test_a_script_is_stopped_cleanly_after_computing_the_same_bits(project, monkeypatch):
    (project.root / "harness.py").write_text("OWN = True")
    (project.site / "sitecustomize.py").write_text("import os; os.environ['CUSTOMIZED'] = '1'")
    monkeypatch.setenv("PYTHONPATH", str(project.site))
    script = """
    import harness
    assert harness.OWN and os.environ["CUSTOMIZED"]
    loader = torch.utils.data.DataLoader(torch.ones(64, 8), num_workers=1)
    next(iter(loader))
    try:
        train(net(), int(os.environ.get("STEPS", 1000)))
    finally:
        open("unwound", "w").close()
    """
    ran, result = audit(project, script, "--steps", "2")
    assert (ran.exit_code, result.status, len(result.losses)) == (0, "pass", 2), ran.output
    assert (project.root / "unwound").exists()
    assert (project.root / "parity-report" / "index.html").exists()
    bare = subprocess.check_output([sys.executable, "train.py"], env=os.environ | {"STEPS": "2"}, text=True)
    assert losses(ran.output) == losses(bare)


def test_a_crash_gives_the_last_op_and_the_end_of_the_output(project):
    script = """
    import ctypes, subprocess
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    print("child", child.pid)
    library = torch.library.Library("aten", "IMPL")
    library.impl("tanh", lambda x: ctypes.string_at(0), "CPU")
    net()(torch.ones(8))
    """
    ran, result = audit(project, script)
    assert (ran.exit_code, result.status) == (1, "crash")
    assert (result.findings[0].op, result.findings[0].node) == ("tanh", "2")
    assert "inside its last op, it died of SIGSEGV" in result.reason
    assert are_gone([result.stderr.split("child ")[1].split()[0]])


def test_a_script_that_hangs_is_killed(project):
    ran, result = audit(project, "import os, time; print(os.getpid()); time.sleep(600)", "--timeout", "2", start="")
    assert (ran.exit_code, result.status) == (1, "timeout")
    assert are_gone([result.stderr])


@pytest.mark.parametrize(("script", "status"), [("print('hello')", "unjudged"), ("import no_such_module", "error")])
def test_a_script_that_never_imports_a_framework_is_not_a_pass(project, script, status):
    ran, result = audit(project, script, start="")
    assert (ran.exit_code, result.status) == (1, status)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--", "no-such-program"], "cannot run no-such-program"),
        (["--allow", "no-such-id", "--", "true"], "unknown known difference"),
        ([], "Missing argument"),
    ],
)
def test_bad_usage_is_refused(project, arguments, message):
    ran = CliRunner().invoke(main, ["audit", *arguments])
    assert (ran.exit_code, message in ran.output) == (2, True)


def test_a_framework_that_is_too_old_gets_one_message(project):
    (project.root / "torch.py").write_text("__version__ = '1.13.1'")
    ran = CliRunner().invoke(main, ["audit", "--", sys.executable, "-c", "import torch"])
    assert (ran.exit_code, "torch 1.13.1 is too old" in ran.output) == (2, True)


def test_an_interrupted_audit_leaves_no_process_and_no_file(project, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("scratch")
    project.environment["TMPDIR"] = str(scratch)
    script = "import os, time; open('draft', 'w').write(str(os.getpid())); os.rename('draft', 'pid'); time.sleep(600)"
    with project.spawn("audit", "--", sys.executable, "-c", script) as process:
        wait_for((project.root / "pid").exists)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 130
    assert are_gone([(project.root / "pid").read_text()])
    assert not list(scratch.iterdir())


def test_replicas_that_drift_apart_are_a_finding(project):
    script = RANKS + "torch.multiprocessing.start_processes(rank, (True,), nprocs=2, start_method='fork')"
    ran, result = audit(project, script)
    (finding,) = result.findings
    assert (ran.exit_code, finding.step, finding.tensor, finding.variant) == (
        1,
        0,
        "3.bias",
        "gradient_not_synchronized",
    )


@pytest.mark.nightly
@pytest.mark.parametrize("launcher", ["spawn", "torchrun"])
def test_two_ranks_on_gloo_pass(project, launcher):
    if launcher == "spawn":
        ran, result = audit(
            project, RANKS + "if __name__ == '__main__': torch.multiprocessing.spawn(rank, (False,), 2)"
        )
    else:
        command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
        command += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "train.py"]
        ran, result = audit(project, RANKS + "rank(int(os.environ['RANK']), False)", command=command)
    assert (ran.exit_code, result.status, result.scope["Steps"], result.scope["Processes"]) == (0, "pass", "3", "2")


@pytest.mark.nightly
def test_a_script_that_swallows_the_stop_is_ended_all_the_same(project):
    script = """
    while True:
        try:
            train(net())
        except BaseException:
            pass
    """
    ran, result = audit(project, script)
    assert (ran.exit_code, result.scope["Steps"]) == (0, "3")


@pytest.mark.nightly
def test_a_compiled_region_runs_compiled_and_is_counted(project):
    ran, result = audit(project, "train(torch.compile(net()), 2)", "--timeout", "900")
    assert ran.exit_code == 0
    assert ("compiled region", 4) in [(each.name, each.calls) for each in result.unjudged_calls]
    assert losses(ran.output) == losses(subprocess.check_output([sys.executable, "train.py"], text=True))


@pytest.mark.nightly
def test_a_hugging_face_trainer_passes(project):
    script = """
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
    model = GPT2LMHeadModel(GPT2Config(vocab_size=64, n_positions=16, n_embd=16, n_layer=1, n_head=2))
    data = [{"input_ids": ids, "labels": ids} for ids in torch.randint(64, (256, 16))]
    arguments = TrainingArguments("out", use_cpu=True, gradient_accumulation_steps=2, report_to=[])
    Trainer(model, arguments, train_dataset=data).train()
    """
    ran, result = audit(project, script)
    assert (ran.exit_code, result.status, result.scope["Steps"]) == (0, "pass", "3"), ran.output
    assert "transformer.h.0.attn.c_attn" in [module.path for module in result.modules]

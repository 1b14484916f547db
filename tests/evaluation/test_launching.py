"""Schedulers, launchers, signals and kills."""

import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from helpers import mixttt, predictions, refusal, results
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment

from mixttt_pl import Loop
from mixttt_pl.storage import journal
from mixttt_pl.training.trainer import make_trainer

RUN, WHOLE = Path("run"), Path("whole")
TASKS = {"SLURM_NTASKS": "2", "SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0"}
# The real command, saving after every unit, and slowed so that a signal finds it at work.
SLOWED = """
import os, pathlib, time
from mixttt_pl.cli import main
from mixttt_pl.evaluation.module import AdaptedModule
from mixttt_pl.training.module import SourceModule
from mixttt_pl.storage import journal

def slowed(step):
    def slow(self, batch, batch_idx):
        with open("steps", "a") as file:
            file.write(".")
        time.sleep(float(os.environ["PAUSE"]))
        return step(self, batch, batch_idx)
    return slow

journal.SAVE_SECONDS = 0
AdaptedModule.test_step = slowed(AdaptedModule.test_step)
SourceModule.training_step = slowed(SourceModule.training_step)
main()
"""


def fit(train, *flags):
    sizes = ["--model.backbone=resnet8", "--model.image_size=8", "--data.batch_size=4", "--trainer.accelerator=cpu"]
    return ["fit", "--data.source", train, *sizes, "--trainer.logger=false", *flags]


def weights(folder):
    return {name: value.tolist() for name, value in torch.load(folder / "model.ckpt")["state_dict"].items()}


def set_variables(monkeypatch, variables):
    monkeypatch.setattr(os, "environ", os.environ.copy() | variables)


@pytest.fixture
def start():
    """Starts the slowed command in a process group of its own, and ends what is left of it afterwards."""
    Path("slowed.py").write_text(SLOWED)
    started = []

    def start(*args, pause=0.0, **variables):
        Path("steps").write_text("")
        with Path(f"errors{len(started)}").open("w") as errors:
            command, env = [sys.executable, Path("slowed.py").resolve(), *args], os.environ | {"PAUSE": str(pause)}
            cwd = variables.pop("cwd", None)
            process = subprocess.Popen(
                list(map(str, command)), stderr=errors, env=env | variables, cwd=cwd, start_new_session=True
            )
        process.errors = Path(errors.name)
        started.append(process)
        return process

    yield start
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_for_steps(process, count):
    while len(Path("steps").read_text()) < count:
        assert process.poll() is None, process.errors.read_text()
        time.sleep(0.005)


def finish(process):
    assert process.wait(300) == 0, process.errors.read_text()


def wait_for_the_group_to_end(process):
    """A killed process whose parent has gone may stay listed, as a zombie."""
    process.wait(60)
    for _ in range(600):
        listed = subprocess.run(["ps", "-A", "-o", "pgid=,stat="], capture_output=True, text=True).stdout.splitlines()
        if not any(int(group) == process.pid and state[0] != "Z" for group, state in map(str.split, listed)):
            return
        time.sleep(0.1)
    pytest.fail("A process outlived the run.")


def test_slurms_variables_and_a_stray_checkpoint_change_nothing(own, train, monkeypatch, capsys):
    test, training = ["test", *own("tent"), "--trainer.logger=false"], fit(train, "--trainer.max_epochs=1")
    mixttt(*test, "--out", WHOLE)
    mixttt(*training, "--out=plain")
    shutil.copy(Path(own("tent")[3]).with_name("last.ckpt"), "hpc_ckpt_1.ckpt")
    content = torch.load("hpc_ckpt_1.ckpt")
    torch.save(content | {"state_dict": {k: v * 0 for k, v in content["state_dict"].items()}}, "hpc_ckpt_1.ckpt")
    set_variables(monkeypatch, {"SLURM_NTASKS": "4", "SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "job"})
    mixttt(*test, "--out", RUN)
    mixttt(*training, "--out=scheduled")
    assert predictions(RUN) == predictions(WHOLE) and weights(Path("plain")) == weights(Path("scheduled"))
    assert "would load" in refusal(capsys, *test, "--trainer.default_root_dir=.")
    mixttt("tune", *own("tent")[:4], "--data.source", train, "--data.shifts=clean", "--trials=1")


@pytest.mark.parametrize(
    ("variables", "devices", "kind", "world"),
    [
        ({"SLURM_NTASKS": "1"}, 2, LightningEnvironment, 2),
        (TASKS | {"SLURM_STEP_NUM_TASKS": "2"}, 2, SLURMEnvironment, 2),
        (TASKS | {"SLURM_NTASKS_PER_NODE": "2"}, 2, SLURMEnvironment, 2),
        (TASKS | {"SLURM_NTASKS_PER_NODE": "2", "ENVIRONMENT": "BATCH"}, 2, LightningEnvironment, 2),
        ({"TORCHELASTIC_RUN_ID": "a", "WORLD_SIZE": "4", "LOCAL_WORLD_SIZE": "2", "RANK": "0"}, 1, None, 4),
    ],
)
def test_who_starts_the_processes(variables, devices, kind, world, monkeypatch):
    set_variables(monkeypatch, variables | ({} if kind else {"LOCAL_RANK": "0"}))
    trainer = make_trainer(RUN, {"accelerator": "cpu", "devices": devices, "logger": False})
    assert trainer.world_size == trainer.num_devices * trainer.num_nodes == world
    assert kind is None or type(trainer.strategy.cluster_environment) is kind


def test_tasks_that_do_not_fit_the_devices_are_refused(monkeypatch):
    set_variables(monkeypatch, TASKS | {"SLURM_STEP_NUM_TASKS": "3"})
    with pytest.raises(ValueError, match="--ntasks-per-node=2"):
        make_trainer(RUN, {"accelerator": "cpu", "devices": 2})


def test_sigterm_drops_the_batch_in_flight(own, monkeypatch):
    test, calls, call = ["test", *own("tent"), "--data.batch_size=8", "--trainer.logger=false"], [], Loop.__call__
    mixttt(*test, "--out", WHOLE)

    def interrupted(*arguments):
        calls.append("started")
        if len(calls) == 3:
            signal.raise_signal(signal.SIGTERM)
        calls.append("finished")
        return call(*arguments)

    monkeypatch.setattr(Loop, "__call__", interrupted)
    monkeypatch.setattr(journal, "SAVE_SECONDS", 0)
    with pytest.raises(SystemExit, match="143"):
        mixttt(*test, "--out", RUN)
    assert calls == ["started", "finished", "started"]
    mixttt(*test, "--out", RUN)
    assert len(calls) == 5 and predictions(RUN) == predictions(WHOLE)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "devices", "workers", "send"),
    [("test", 2, 0, os.kill), ("test", 1, 2, os.killpg), ("fit", 2, 1, os.killpg)],
)
def test_sigterm_ends_every_process_without_a_traceback(own, train, start, name, devices, workers, send):
    """With one shift, tent leaves the second device idle. The step that is under way would take an hour."""
    command = ["test", *own("tent")] if name == "test" else fit(train)
    process = start(*command, f"--trainer.devices={devices}", f"--data.num_workers={workers}", pause=3600)
    wait_for_steps(process, 1)
    send(process.pid, signal.SIGTERM)
    wait_for_the_group_to_end(process)
    assert process.returncode == 143 and "Traceback" not in process.errors.read_text()


@pytest.mark.slow
@pytest.mark.parametrize("devices", [1, 2])
@pytest.mark.parametrize("name", ["test", "fit"])
def test_five_kills_at_random_moments_leave_the_unbroken_result(own, train, start, name, devices):
    shifts = ["--data.shifts=[fog,contrast,brightness,pixelate]", "--data.batch_size=1", "--trainer.logger=false"]
    command = ["test", *own("mixttt_online"), *shifts] if name == "test" else fit(train, "--trainer.max_epochs=10")
    command += [f"--trainer.devices={devices}", "--trainer.enable_progress_bar=false"]
    rng = random.Random(f"{name} {devices}")
    for kill in range(5):
        process = start(*command, "--out", RUN, pause=0.02)
        wait_for_steps(process, rng.randint(3, 8) if name == "test" else rng.randint(6, 16))
        time.sleep(rng.uniform(0, 0.05))
        send, stop = [(os.kill, signal.SIGKILL), (os.killpg, signal.SIGKILL), (os.killpg, signal.SIGTERM)][kill % 3]
        send(process.pid, stop)
        wait_for_the_group_to_end(process)
        assert process.returncode != 0
    finish(start(*command, "--out", RUN))
    resumed = len(Path("steps").read_text())
    finish(start(*command, "--out", WHOLE))
    assert resumed < len(Path("steps").read_text())
    assert predictions(RUN) == predictions(WHOLE) if name == "test" else weights(RUN) == weights(WHOLE)


@pytest.mark.slow
def test_an_old_journal_on_a_node_without_shared_storage_is_ignored(own, start, monkeypatch):
    test = ["test", *own("tent"), "--data.shifts=[fog,contrast]", "--trainer.logger=false"]
    mixttt(*test, "--out", WHOLE)
    with monkeypatch.context() as patch:
        patch.setattr("mixttt_pl.evaluation.evaluate.discard", lambda folder: None)
        mixttt(*test, "--method.statistics=source", "--out=node1/run")
    assert list(Path("node1/run/journal").glob("*.piece")) and predictions(Path("node1/run")) != predictions(WHOLE)
    Path("node0").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    flags = [*test, "--trainer.num_nodes=2", "--out=run"]
    for node in [start(*flags, cwd=f"node{rank}", NODE_RANK=str(rank), **address) for rank in (0, 1)]:
        finish(node)
    assert predictions(Path("node0/run")) == predictions(WHOLE)
    assert results(Path("node0/run"))["hardware"]["devices"] == 2

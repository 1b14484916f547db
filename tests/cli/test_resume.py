"""Runs that die, and runs on several processes."""

import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import mixttt, predictions, refusal, results

from mixttt_pl import Loop
from mixttt_pl.loop.optimiser import AdaptedWeights
from mixttt_pl.storage import journal

RUN, WHOLE = Path("run"), Path("whole")
# The real command, saving after every unit, and slowed so that a signal finds it at work.
SLOWED = """
import signal, time
from mixttt_pl.cli import main
from mixttt_pl.storage import journal
signal.signal(signal.SIGINT, signal.default_int_handler)
journal.SAVE_SECONDS = 0
add = journal.Journal.add
journal.Journal.add = lambda *arguments: (time.sleep(0.2), add(*arguments))
main()
"""


def count_updates(monkeypatch):
    calls, update = [], AdaptedWeights.update
    monkeypatch.setattr(AdaptedWeights, "update", lambda *arguments: (calls.append(1), update(*arguments))[1])
    return calls


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "stop"), [("mixttt_online", signal.SIGKILL), ("spectral", signal.SIGTERM), ("tent", signal.SIGINT)]
)
def test_a_killed_run_resumes_to_the_same_predictions(own, name, stop, monkeypatch):
    command = ["test", *own(name), "--data.shifts=[fog,contrast]", "--data.batch_size=2", "--out"]
    process = subprocess.Popen([sys.executable, "-c", SLOWED, *map(str, command), RUN], stderr=subprocess.PIPE)
    while len(list(RUN.glob("journal/*.piece"))) < 3:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)
    process.send_signal(stop)
    assert b"Traceback" not in process.communicate()[1]
    assert process.returncode != 0 and not (RUN / "results.json").exists()
    updates = count_updates(monkeypatch)
    mixttt(*command, RUN)
    resumed = len(updates)
    mixttt(*command, WHOLE)
    assert predictions(RUN) == predictions(WHOLE)
    assert 0 < resumed <= len(updates) - resumed - 3


@pytest.mark.parametrize("name", ["mixtttpp", "spectral_online", "sar"])
@pytest.mark.parametrize("failing_write", [11, 12])
@pytest.mark.slow
def test_a_full_disk_at_either_of_a_saves_two_writes_loses_one_unit(own, name, failing_write, monkeypatch, capsys):
    command = ["test", *own(name), "--data.shifts=[fog,contrast]", "--data.batch_size=3", "--out"]
    command[1:1] = ["--method.offline_batch_size=5", "--trainer.logger=false"]
    monkeypatch.setattr(journal, "SAVE_SECONDS", 0)
    updates, writes, write = count_updates(monkeypatch), [], journal.write_tensors

    def filling(content, path):
        writes.append(path)
        if len(writes) == failing_write:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(content, path)

    monkeypatch.setattr(journal, "write_tensors", filling)
    assert "No space left" in refusal(capsys, *command, RUN)
    mixttt(*command, RUN)
    broken = len(updates)
    mixttt(*command, WHOLE)
    assert predictions(RUN) == predictions(WHOLE)
    assert broken - (len(updates) - broken) <= 3


@pytest.mark.slow
def test_a_write_that_the_system_cuts_short_leaves_no_file(own):
    command = ["test", *own("tent"), "--trainer.logger=false", "--out"]
    limited = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000)); {SLOWED}"
    done = subprocess.run([sys.executable, "-B", "-c", limited, *map(str, command), RUN], capture_output=True)
    assert done.returncode == 1 and b"File too large" in done.stderr and b"Traceback" not in done.stderr
    assert not list(RUN.glob("journal/*"))
    mixttt(*command, RUN)
    assert results(RUN)["mean"]["count"] == 15


def test_auto_resumes_to_the_same_predictions_and_health(own, train, monkeypatch, capsys):
    command = ["test", *own("auto"), "--data.images", train, "--data.shifts=[contrast,fog]", "--data.stream=continual"]
    command += ["--data.batch_size=20", "--trainer.logger=false", "--out"]
    mixttt(*command, WHOLE)
    monkeypatch.setattr(journal, "SAVE_SECONDS", 0)
    add, added = journal.Journal.add, []

    def filling(self, piece):
        added.append(piece)
        if len(added) == 4:
            raise OSError(errno.ENOSPC, "No space left on device")
        add(self, piece)

    monkeypatch.setattr(journal.Journal, "add", filling)
    assert "No space left" in refusal(capsys, *command, RUN)
    mixttt(*command, RUN)
    assert len(added) == 7 and predictions(RUN) == predictions(WHOLE)
    resumed, whole = ([shift["health"] for shift in results(run)["shifts"]] for run in (RUN, WHOLE))
    assert resumed == whole and whole[0]["images"] == 42


def test_one_run_at_a_time_holds_a_folder(own, monkeypatch, capsys):
    command, messages, call = ["test", *own("tent"), "--out", RUN], [], Loop.__call__
    monkeypatch.setattr(Loop, "__call__", lambda *args: (messages.append(refusal(capsys, *command)), call(*args))[1])
    mixttt(*command)
    assert "Another run is writing" in messages[0]


# Python runs it first, and so its handler last. A thread of gloo's that outlives it can abort the process.
AT_EXIT = """
import atexit, pathlib, sys
threads = lambda: [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
atexit.register(lambda: print("At exit:", *threads(), file=sys.stderr))
"""


def on_two(launcher, *command):
    Path("sitecustomize.py").write_text(AT_EXIT)
    start = (
        ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
        if launcher == "torchrun"
        else []
    )
    args = [sys.executable, *start, "-m", "mixttt_pl", *map(str, command), *([] if start else ["--trainer.devices=2"])]
    done = subprocess.run(args, capture_output=True, text=True, timeout=240, env=os.environ | {"PYTHONPATH": "."})
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("At exit:") >= 2 and "pt_gloo" not in done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("launcher", "command", "name", "shifts", "batch_sizes"),
    [
        ("lightning", "test", "mixttt_fast", "fog", (15, 4)),
        ("torchrun", "predict", "tent", "[fog,snow,contrast]", (4, 4)),
        ("lightning", "test", "mixttt_online", "fog", (15, 4)),  # One stream leaves a device without work.
    ],
)
def test_two_processes_give_the_one_process_predictions(own, launcher, command, name, shifts, batch_sizes):
    flags = [command, *own(name), "--data.shifts", shifts]
    mixttt(*flags, "--data.batch_size", batch_sizes[0], "--out", WHOLE)
    printed = on_two(launcher, *flags, "--data.batch_size", batch_sizes[1])
    (folder,) = Path("runs").iterdir()
    assert predictions(folder) == predictions(WHOLE)
    assert results(folder)["hardware"]["devices"] == 2 and printed.count("The results are in") == 1


@pytest.mark.slow
def test_an_export_counts_the_images_of_all_processes(own, capsys):
    on_two("lightning", "test", *own("norm"), "--data.shifts=fog", "--data.batch_size=15", "--out", RUN)
    mixttt("export", RUN, "--out=static.ckpt")
    assert "of 15 images" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flag", "cause"),
    [("--trainer.strategy=ddp_spawn", "Use --trainer.strategy ddp."), ("--trainer.limit_test_batches=0", "No image")],
)
def test_a_trainer_that_would_give_no_work_back_is_refused(own, capsys, flag, cause):
    assert cause in refusal(capsys, "test", *own("tent"), flag)


@pytest.mark.slow
def test_fit_on_two_processes_writes_one_folder(train):
    flags = ["--model.backbone=resnet8", "--model.image_size=8", "--model.head=rotation", "--data.batch_size=4"]
    on_two(
        "lightning",
        "fit",
        "--data.images",
        train,
        *flags,
        "--trainer.max_epochs=3",
        "--trainer.accelerator=cpu",
        "--data.holdout=1",
    )
    (folder,) = Path("checkpoints").iterdir()
    mixttt("test", "--ckpt_path", folder / "model.ckpt", "--data.images", train, "--out", RUN)
    assert results(RUN)["mean"]["error"] < 20

"""Makes a Trainer that follows the options, whatever a scheduler has left in the environment."""

import multiprocessing
import os
import select
import signal
import socket
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import torch
from lightning import Callback, Fabric, LightningModule, Trainer
from lightning.pytorch.loggers import Logger, TensorBoardLogger
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.exceptions import SIGTERMException

from mixttt_pl.models.precision import check_precision

SHORT_PRECISIONS = {"16": "16-mixed", "bf16": "bf16-mixed", "32": "32-true", "64": "64-true"}

TERMINATED = 128 + signal.SIGTERM
# The process id of the first device, for the processes that Lightning starts from it.
PARENT = "MIXTTT_PARENT"
SHOW_CURSOR = b"\x1b[?25h"


def make_trainer(out: Path, options: Mapping[str, Any], *callbacks: Callback) -> Trainer:
    """A Trainer with these arguments, on one device unless they say otherwise, that logs to `out`/tensorboard."""
    arguments = {"devices": 1, **options}
    full_precision_name(arguments.get("precision"))
    arguments["callbacks"] = [Termination(), *_listed(arguments.get("callbacks")), *callbacks]
    arguments["use_distributed_sampler"] = False  # The data modules deal out the batches themselves.
    arguments["default_root_dir"] = arguments.get("default_root_dir") or out / "lightning"
    if arguments.get("logger") in (None, True):
        arguments["logger"] = TensorBoardLogger(out, "tensorboard", version="", default_hp_metric=False, flush_secs=2)
    trainer = Trainer(**arguments | _launch_arguments(arguments))
    # It starts as SLURM's task number, also for a task that runs alone.
    rank_zero_only.rank = trainer.global_rank  # type: ignore[attr-defined]
    if "SLURM_NTASKS" in os.environ and (stray := next(Path(trainer.default_root_dir).glob("*hpc_ckpt_*"), None)):
        raise ValueError(f"Under SLURM, Lightning would load {stray}. Move it, or leave out default_root_dir.")
    if trainer.world_size > 1:
        watch(trainer)
    return trainer


def one_device(accelerator: str) -> torch.device:
    """For the commands that need no Trainer."""
    return Fabric(accelerator=accelerator, devices=1, plugins=LightningEnvironment()).device


def trainer_for_parsing() -> type[Trainer]:
    """Trainer, with hints that make `limit_train_batches: 1` one batch, and not the share 1.0.

    A parser tries a union's types in order, and `typing` caches equal unions in whichever order it met first.
    """
    hints, count_first = Trainer.__init__.__annotations__, int | float | None
    hints.update({name: count_first for name, hint in hints.items() if hint == count_first})
    return Trainer


def full_precision_name(precision: Any) -> str:
    """Lightning's long name for a precision. Refuses those that the Loop cannot work in."""
    name = str(precision or "32-true")
    name = SHORT_PRECISIONS.get(name, name)
    check_precision(name)
    return name


def refuse_torchrun(advice: str) -> None:
    if TorchElasticEnvironment.detect() and TorchElasticEnvironment().world_size() > 1:
        raise ValueError(f"This command does not run under torchrun. {advice}")


def log_settings(logger: Logger, settings: dict[str, Any], scores: dict[str, float]) -> None:
    """TensorBoard lists a run's settings only if they come with scores."""
    if isinstance(logger, TensorBoardLogger):
        logger.log_hyperparams(settings, scores)
    else:
        logger.log_hyperparams(settings)
        logger.log_metrics(scores, 0)


def _launch_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """What the Trainer must be told about the processes that a launcher has started."""
    plugins = _listed(arguments.get("plugins"))
    if any(isinstance(plugin, ClusterEnvironment) for plugin in plugins):
        return {}
    if TorchElasticEnvironment.detect():
        if arguments["devices"] not in (1, "1", "auto") or arguments.get("num_nodes", 1) != 1:
            return {}
        on_this_node = int(os.environ["LOCAL_WORLD_SIZE"])
        return {"devices": on_this_node, "num_nodes": TorchElasticEnvironment().world_size() // on_this_node}
    if "SLURM_NTASKS" in os.environ:
        return {"plugins": [*plugins, _under_slurm(arguments)]}
    return {}


def _under_slurm(arguments: dict[str, Any]) -> ClusterEnvironment:
    """SLURM's tasks are the devices only where the options ask for several, and srun has started them."""
    layout = {name: arguments[name] for name in ("accelerator", "devices", "num_nodes") if name in arguments}
    asked = Trainer(**layout, plugins=[LightningEnvironment()], logger=False)
    wanted, tasks = asked.num_devices * asked.num_nodes, _started_tasks()
    if wanted == 1 or tasks == 1:
        if asked.num_nodes > 1 and "NODE_RANK" not in os.environ:
            raise ValueError(f"{asked.num_nodes} nodes need a task for each device: start this command with srun.")
        return LightningEnvironment()
    if tasks != wanted:
        raise ValueError(
            f"srun started {tasks} tasks, and the options ask for {wanted} devices in all. "
            f"Give srun --nodes={asked.num_nodes} --ntasks-per-node={asked.num_devices}."
        )
    os.environ.setdefault("SLURM_NTASKS_PER_NODE", str(asked.num_devices))  # Lightning insists on it.
    return SLURMEnvironment(auto_requeue=False)  # Its requeueing resumes from a checkpoint of its own.


def _started_tasks() -> int:
    """SLURM_NTASKS alone counts what was allocated, and is set in a batch script's one process too."""
    if "SLURM_STEP_NUM_TASKS" in os.environ:
        return int(os.environ["SLURM_STEP_NUM_TASKS"])
    is_task = {"SLURM_PROCID", "SLURM_NTASKS_PER_NODE"} <= os.environ.keys()
    return int(os.environ["SLURM_NTASKS"]) if is_task and os.environ.get("ENVIRONMENT") != "BATCH" else 1


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


class Termination(Callback):
    """Ends a run on SIGTERM, dropping the batch in flight. Every file is written whole, so nothing needs saving first.

    One process raises SIGTERMException. Several exit at once, since any of them may be waiting for another.
    Lightning's own handler waits for the batch and broadcasts to the other devices, which hangs if one of them is idle.
    """

    def __init__(self) -> None:
        self._received = False

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Takes the place of Lightning's handler, until Lightning restores the handlers at the end."""
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._raise if trainer.world_size == 1 else lambda *_: _exit(trainer))

    def on_test_batch_start(self, *_: Any, **__: Any) -> None:
        if self._received:  # Python swallows an exception that is raised inside a finaliser.
            raise SIGTERMException

    on_validation_start = on_predict_start = on_sanity_check_start = on_train_start = on_test_start
    on_validation_batch_start = on_predict_batch_start = on_train_batch_start = on_test_batch_start

    def _raise(self, *_: Any) -> NoReturn:
        self._received = True
        if hasattr(signal, "SIGCHLD"):  # torch raises an error for each loader worker that got the signal too.
            signal.signal(signal.SIGCHLD, lambda *_: None)
        raise SIGTERMException


@contextmanager
def raising_on_sigterm() -> Iterator[None]:
    """Lets `finally` blocks run, where SIGTERM would end the process on the spot."""
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(TERMINATED))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def watch(trainer: Trainer) -> None:
    """Makes this process, one of several, exit on SIGTERM or when the process that started it dies.

    A thread does it, because Python runs no signal handler while the main thread waits for another device.
    """
    parent = int(os.environ[PARENT]) if PARENT in os.environ and trainer.local_rank else None
    if "LOCAL_RANK" not in os.environ:
        os.environ[PARENT] = str(os.getpid())
    signals, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    signal.set_wakeup_fd(wakeup.detach(), warn_on_full_buffer=False)
    signal.signal(signal.SIGTERM, lambda *_: _exit(trainer))

    def wait() -> None:
        while parent in (None, os.getppid()):
            if select.select([signals], [], [], 0.2)[0] and signal.SIGTERM in signals.recv(64):
                break
        _exit(trainer)

    threading.Thread(target=wait, daemon=True).start()


def _exit(trainer: Trainer) -> NoReturn:
    try:
        if trainer.strategy.launcher is not None:
            trainer.strategy.launcher.kill(signal.SIGTERM)
        for worker in multiprocessing.active_children():
            worker.kill()
        if os.isatty(2):  # A progress bar hides it.
            os.write(2, SHOW_CURSOR)
    finally:
        os._exit(TERMINATED)

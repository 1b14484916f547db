"""Makes a Trainer that follows the options, whatever a scheduler has left in the environment."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Fabric, Trainer
from lightning.pytorch.loggers import Logger, TensorBoardLogger
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.pytorch.utilities import rank_zero_only

from mixttt_pl.models.precision import check_precision
from mixttt_pl.training.termination import Termination, watch

SHORT_PRECISIONS = {"16": "16-mixed", "bf16": "bf16-mixed", "32": "32-true", "64": "64-true"}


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

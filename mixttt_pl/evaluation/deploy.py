"""From a run's last state to a file that can be deployed."""

import logging
from dataclasses import dataclass
from pathlib import Path

from mixttt_pl.evaluation.results import ADAPTED, RESULTS
from mixttt_pl.models import checkpoint
from mixttt_pl.models.architecture import Architecture
from mixttt_pl.models.export import PROGRAMS, WEIGHTS, write_program, write_weights
from mixttt_pl.models.static import HOOKED, Record, beyond_weights, chosen, fold, made_static, records_in, static_model
from mixttt_pl.models.user_code import Spec, UserClass

CHECKPOINT = ".ckpt"
FORMATS = (*PROGRAMS, *WEIGHTS, CHECKPOINT)
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Exported:
    """What was written: the model's description, its shift's record, and whether weights keep their file's keys."""

    architecture: Architecture
    record: Record
    same_keys: bool


def export(run: Path, out: Path, module: Spec | None = None, shift: str | None = None) -> Exported:
    """Writes the format that `out` ends in, unless that format cannot hold the gain."""
    if out.suffix not in FORMATS:
        raise ValueError(f"--out must end in one of {', '.join(FORMATS)}, and is {out}.")
    if out.exists():
        raise ValueError(f"{out} exists already. Choose another --out.")
    path = _adapted_checkpoint(run)
    content = checkpoint.read(path)
    if not content.keys() & {"loop", "export"}:
        raise ValueError(f"{path} holds no adaptation. Export takes the folder of a `test` or `predict` run.")
    network = checkpoint.rebuild(content, path, None if module is None else UserClass.named(module, "--module"))
    record = chosen(records_in(content), shift)
    architecture, static = network.architecture, static_model(network, record)
    assert architecture is not None
    if record.left_out:
        log.warning("The stages %s have no `export`, so the file goes without them.", ", ".join(record.left_out))
    if out.suffix in PROGRAMS:
        write_program(static, architecture, out)
    elif out.suffix == CHECKPOINT:
        checkpoint.save(made_static(network, record), out)
    elif lost := [
        part for rest in (*getattr(network, HOOKED, []), fold(network, record)) for part in beyond_weights(rest)
    ]:
        raise ValueError(
            f"A {out.suffix} file holds only weights, and the gain also rests on {' and '.join(lost)}. "
            f"Write {' or '.join(PROGRAMS)}, or {CHECKPOINT} for mixttt itself."
        )
    else:
        write_weights(network, static, out)
    return Exported(architecture, record, network.layout is not None)


def _adapted_checkpoint(run: Path) -> Path:
    path = run if run.is_file() else run / ADAPTED
    if path.is_file():
        return path
    if not (run / RESULTS).exists():
        raise ValueError(f"{run} holds no finished run.")
    raise ValueError(
        f"{run} kept no last state, so there is nothing to export. A method that adapts to each image alone has none, "
        "and nor has a run with --save_adapted false."
    )

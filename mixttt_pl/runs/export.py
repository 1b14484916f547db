"""From a run's last state to a file that can be deployed."""

import logging
from pathlib import Path

from mixttt_pl.adaptation.static import static_model, static_weights
from mixttt_pl.models import checkpoint
from mixttt_pl.models.architecture import Architecture
from mixttt_pl.models.export import PROGRAMS, WEIGHTS, write_program, write_weights
from mixttt_pl.models.user_code import Spec, UserClass
from mixttt_pl.runs.run import ADAPTED, RESULTS

SUBSET = "the restriction to a subset of the classes"
log = logging.getLogger(__name__)


def export(run: Path, out: Path, module: Spec | None = None) -> tuple[Architecture, list[str]]:
    """Writes the format that `out` ends in. Gives the model's description, and what that format could not hold."""
    if out.suffix not in (*PROGRAMS, *WEIGHTS):
        raise ValueError(f"--out must end in one of {', '.join(PROGRAMS + WEIGHTS)}, and is {out}.")
    if out.exists():
        raise ValueError(f"{out} exists already. Choose another --out.")
    path = _adapted_checkpoint(run)
    content = checkpoint.read(path)
    if "loop" not in content:
        raise ValueError(f"{path} holds no adaptation. Export takes the folder of a `test` or `predict` run.")
    network = checkpoint.rebuild(content, path, None if module is None else UserClass.named(module, "--module"))
    architecture, static = network.architecture, static_model(network, content.get("export"))
    assert architecture is not None
    if stages := content["export"]["left_out"]:
        log.warning("The stages %s have no `export`, so the file goes without them.", ", ".join(stages))
    if out.suffix in PROGRAMS:
        write_program(static, architecture, out)
        return architecture, []
    weights, lost = static_weights(network, content["export"])
    network.load_state_dict(weights)
    write_weights(network, None if lost else static, out)
    return architecture, [*lost, *([SUBSET] if architecture.subset and network.layout else [])]


def _adapted_checkpoint(run: Path) -> Path:
    path = run if run.is_file() else run / ADAPTED
    if path.is_file():
        return path
    if not (run / RESULTS).exists():
        raise ValueError(f"{run} holds no finished run.")
    raise ValueError(
        f"{run} kept no last state, so there is nothing to export. A method that adapts to each image alone has none. "
        "For others, the run must be one stream: one shift, or --data.stream continual."
    )

"""Public weights by name: timm/NAME, torchvision/NAME, and hf/NAME or a transformers folder."""

import logging
from dataclasses import replace
from pathlib import Path

from mixttt_pl.models.build import around, build, default_architecture
from mixttt_pl.models.network import Network
from mixttt_pl.models.options import ModelOptions
from mixttt_pl.models.state_dicts import check_finite
from mixttt_pl.presets import shipped_checkpoints

LIBRARIES, HUB = ("timm/", "torchvision/"), "hf/"
log = logging.getLogger(__name__)


def is_pretrained(checkpoint: str | Path) -> bool:
    path = Path(checkpoint).expanduser()
    if checkpoint in shipped_checkpoints() or path.is_file():
        return False
    return (path / "config.json").is_file() or (
        isinstance(checkpoint, str) and checkpoint.startswith((*LIBRARIES, HUB))
    )


def pretrained_network(checkpoint: str | Path, options: ModelOptions, released_preprocessing: bool = False) -> Network:
    """The network in eval mode, with its library's preprocessing but for the `options`."""
    name, folder = str(checkpoint), Path(checkpoint).expanduser()
    if options.head or options.norm or options.key or options.backbone not in (None, name):
        raise ValueError(f"{name} says what its network is: leave out --model.backbone, norm, head and key.")
    options = replace(options, backbone=None, classes=None)
    is_folder = (folder / "config.json").is_file()
    if is_folder or name.startswith(HUB):
        from mixttt_pl.models.huggingface import pretrained_model  # An extra, and slow to import.

        model, architecture = pretrained_model(str(folder) if is_folder else name.removeprefix(HUB), options)
        options.check_against(architecture, name, ["channels"])
        check_finite(model, name)
        return around(model, options.applied_to(architecture)).eval()
    from mixttt_pl.models.libraries import gives_embeddings

    architecture = options.applied_to(default_architecture(name, released_preprocessing))
    if not architecture.classes:
        raise ValueError(f"{name} has no pretrained classifier: train one with `mixttt fit`.")
    if gives_embeddings(architecture):
        log.warning(
            "The outputs of %s are embeddings, not classes, so its predictions mean nothing. Train a classifier on "
            "it: mixttt fit -c finetune --model.backbone %s --data.images FOLDER",
            name,
            name,
        )
    return build(architecture, pretrained=True).eval()

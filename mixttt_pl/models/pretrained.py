"""Public weights by name: timm/NAME, torchvision/NAME, and hf/NAME or a transformers folder."""

from dataclasses import replace
from pathlib import Path

from mixttt_pl.models.backbones.build import around, build, default_architecture
from mixttt_pl.models.network import Network
from mixttt_pl.models.options import ModelOptions
from mixttt_pl.models.weights.state_dicts import MERGE_ADAPTER, check_finite
from mixttt_pl.storage.presets import shipped_checkpoints

LIBRARIES, HUB = ("timm/", "torchvision/"), "hf/"
ADAPTER_CONFIG = "adapter_config.json"
WEIGHT_SUFFIXES = (".ckpt", ".pth", ".pt", ".bin", ".safetensors", ".tar")


def is_pretrained(checkpoint: str | Path) -> bool:
    path = Path(checkpoint).expanduser()
    if checkpoint in shipped_checkpoints() or path.is_file():
        return False
    return path.is_dir() or (isinstance(checkpoint, str) and checkpoint.startswith((*LIBRARIES, HUB)))


def pretrained_network(checkpoint: str | Path, options: ModelOptions, to_train: bool = False) -> Network:
    """The network in eval mode, with its library's preprocessing but for the `options`.

    Args:
        to_train: Accept weights that end in an embedding.
    """
    name, folder = str(checkpoint), Path(checkpoint).expanduser()
    if folder.is_dir() and not name.startswith((*LIBRARIES, HUB)):
        _check_folder(folder)
    if options.head or options.norm or options.key or options.backbone not in (None, name):
        raise ValueError(f"{name} says what its network is: leave out --model.backbone, norm, head and key.")
    options = replace(options, backbone=None, classes=None)
    is_folder = (folder / "config.json").is_file()
    if is_folder or name.startswith(HUB):
        from mixttt_pl.models.backbones.huggingface import pretrained_model  # An extra, and slow to import.

        model, architecture = pretrained_model(str(folder) if is_folder else name.removeprefix(HUB), options)
        options.check_against(architecture, name, ["channels"])
        check_finite(model, name)
        return around(model, options.applied_to(architecture)).eval()
    from mixttt_pl.models.backbones.libraries import gives_embeddings

    architecture = options.applied_to(default_architecture(name))
    if not architecture.classes:
        raise ValueError(f"{name} has no pretrained classifier: train one with `mixttt fit`.")
    if gives_embeddings(architecture) and not to_train:
        raise ValueError(
            f"The outputs of {name} are embeddings, not classes. Train a classifier on it: mixttt fit -c finetune "
            f"--model.backbone {name} --data.images FOLDER"
        )
    return build(architecture, pretrained=True).eval()


def _check_folder(folder: Path) -> None:
    """Refuses a folder that is not one whole transformers model, and says what it is."""
    if (folder / ADAPTER_CONFIG).is_file():
        raise ValueError(f"{folder} holds a PEFT adapter, such as LoRA. {MERGE_ADAPTER}")
    models = {path for path in folder.iterdir() if path.suffix in WEIGHT_SUFFIXES and path.name != "training_args.bin"}
    if models and (folder / "config.json").is_file():
        return
    models |= {path.parent for name in ("config.json", ADAPTER_CONFIG) for path in folder.glob(f"*/{name}")}
    if not models:
        raise ValueError(f"{folder} is a folder that holds no weights.")
    choices = ", ".join(sorted(map(str, models), key=lambda text: (len(text), text))[-10:])
    raise ValueError(f"{folder} is a folder of checkpoints, not a model. Give one of them: {choices}.")

"""Finds a model's weights in what a training script saved, and loads them strictly."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from mixttt_pl.models.network import Layout, Network

# What DataParallel and torch.compile put into keys, at any depth.
WRAPPING = ("module", "_orig_mod")
# What averaged and EMA models count beside their weights.
COUNTERS = ("n_averaged", "initted", "step", "num_updates")
# What torchvision's segmenters have for an auxiliary loss.
TRAINING_HEAD = "aux_classifier."
MAX_WRAPPERS = 3
NAMED_FAULTS = 8
MERGE_ADAPTER = (
    "Merge it into its base model, and save that to a new folder: "
    'PeftModel.from_pretrained(base, adapter_folder).merge_and_unload().save_pretrained("merged")'
)


@dataclass(frozen=True)
class StateDict:
    """One model's tensors: those of `tensors` whose keys start with `prefix`, in the dictionaries of `wrapper`."""

    wrapper: tuple[str, ...]
    prefix: str
    tensors: Mapping[str, Tensor]

    @property
    def name(self) -> str:
        """What --model.key calls it."""
        return ".".join([*self.wrapper, self.prefix]).strip(".") or "."

    @property
    def keys(self) -> dict[str, str]:
        """The file's key for each of the model's."""
        own = [key for key in self.tensors if key.startswith(self.prefix)]
        return {unwrapped(key.removeprefix(self.prefix)): key for key in own}


def unwrapped(key: str) -> str:
    *path, last = key.split(".")
    return ".".join([*(part for part in path if part not in WRAPPING), last])


def file_keys(network: Network) -> dict[str, str]:
    """The network's key for each that a file of its weights has."""
    return network.layout.keys if network.layout else {key: key for key in network.state_dict()}


def tensor_keys(content: Mapping[str, Any]) -> list[str]:
    """The names of the tensors in a file, whichever dictionary holds them."""
    return [key for _, tensors in _dictionaries(content) for key in tensors]


def find_weights(content: Mapping[str, Any], network: Network, choice: str | None, path: Path) -> StateDict:
    """The state dict that has most of the network's keys. Of several that have them all, the user makes a `choice`."""
    wanted = {unwrapped(key) for key in file_keys(network) if not key.endswith("num_batches_tracked")}
    found = [one for wrapper, tensors in _dictionaries(content) for one in _under_prefixes(wrapper, tensors, wanted)]
    if not found:
        raise ValueError(f"{path} holds no state dict. Its keys are {', '.join(map(str, list(content)[:10]))}.")
    if choice is not None:
        named = [one for one in found if f"{one.name}.".startswith(f"{choice.rstrip('.')}.")]
        if not named:
            raise ValueError(f"{path} has no weights under {choice!r}. It has {', '.join(one.name for one in found)}.")
        found = [one for one in named if one.name == choice] or named
    matches = [len(wanted & one.keys.keys()) for one in found]
    best = [one for one, count in zip(found, matches, strict=True) if count == max(matches)]
    if len(best) > 1 and max(matches) > len(wanted) / 2:
        flags = " or ".join(f"--model.key {one.name}" for one in best)
        raise ValueError(f"{path} holds {len(best)} sets of weights. Say which to use: {flags}.")
    return best[0]


def load_found(network: Network, found: StateDict, chosen: bool, failure: str) -> None:
    """Loads the weights, and notes in `network.layout` where they were. Unless `chosen`, none may lie beside."""
    own = file_keys(network)
    ours = {unwrapped(key): name for key, name in own.items()}
    ours |= {key: key for key in network.heads.state_dict(prefix="heads.")}
    keys = {key: ours[inner] for inner, key in found.keys.items() if inner in ours}
    others = {key: value for key, value in found.tensors.items() if key not in keys}
    needed = [key for key in others if key not in COUNTERS and TRAINING_HEAD not in key]
    unexpected = [key for key in needed if key.startswith(found.prefix) or not chosen]
    if unexpected and not any(key.startswith(found.prefix) for key in unexpected):
        raise ValueError(
            f"{failure}: {_some(unexpected, ', ')} lie beside the model's weights. If they have no part in its "
            f"predictions, give --model.key {found.name}. Otherwise give its class with --module."
        )
    tensors, current = {key: found.tensors[key] for key in [*keys, *unexpected]}, network.state_dict()
    # A classifier that is a 1 x 1 convolution in the file is a Linear layer here.
    pointwise = [key for key, name in keys.items() if tensors[key].shape == (*current[name].shape, 1, 1)]
    shapes = {key: list(tensors[key].shape) for key in pointwise}
    names = {name: found.prefix + key for key, name in own.items()}
    fill(network, tensors | {key: tensors[key].flatten(1) for key in pointwise}, keys, failure, names)
    network.layout = Layout(keys, list(found.wrapper), shapes, others)


def fill(
    model: nn.Module,
    tensors: Mapping[str, Any],
    keys: Mapping[str, str],
    failure: str,
    names: Mapping[str, str] | None = None,
) -> None:
    """Loads tensors that must fit exactly, or raises `failure` with the keys at fault.

    Args:
        keys: The model's key for each of the tensors.
        names: What the file would call the model's keys, for the message.
    """
    current = model.state_dict(keep_vars=True)
    known = {key: keys[key] for key in tensors if keys.get(key) in current}
    faults = []
    for key, name in known.items():
        shape = tuple(getattr(tensors[key], "shape", [None]))
        if isinstance(current[name], Tensor) and shape != current[name].shape:
            faults.append(f"{key} is {shape}, not {tuple(current[name].shape)}")
    given = {id(current[name]) for name in known.values()}  # safetensors stores tied weights once.
    needed = [name for name in current if not name.endswith("num_batches_tracked")]
    absent = [name for name in needed if isinstance(current[name], Tensor) and id(current[name]) not in given]
    missing = [f"{(names or {}).get(name, name)} is missing" for name in absent]
    unexpected = [f"{key} is unexpected" for key in tensors if key not in known]
    if kinds := [_some(kind, "; ") for kind in (faults, missing, unexpected) if kind]:
        raise ValueError(f"{failure}: {'; '.join(kinds)}.")
    model.load_state_dict({name: tensors[key] for key, name in known.items()}, strict=False)


def check_finite(model: nn.Module, origin: str | Path) -> None:
    if broken := not_finite(model):
        raise ValueError(f"{origin} has NaN or infinite values in {_some(broken, ', ')}: its training diverged.")


def not_finite(model: nn.Module) -> list[str]:
    """The weights and statistics that are NaN or infinite. Other buffers, such as attention masks, may be infinite."""
    statistics = [(name, value) for name, value in model.named_buffers() if "running_" in name]
    return [name for name, value in [*model.named_parameters(), *statistics] if not value.isfinite().all()]


def _dictionaries(content: Mapping[Any, Any], wrapper: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], dict]]:
    """Each dictionary of named tensors, with the keys that lead to it."""
    named = {key: value for key, value in content.items() if isinstance(key, str)}
    if tensors := {key: value for key, value in named.items() if isinstance(value, Tensor)}:
        yield wrapper, tensors
    for key, value in named.items():
        if isinstance(value, Mapping) and len(wrapper) < MAX_WRAPPERS:
            yield from _dictionaries(value, (*wrapper, key))


def _under_prefixes(wrapper: tuple[str, ...], tensors: dict[str, Tensor], wanted: set[str]) -> list[StateDict]:
    """The dictionary under each of the prefixes that explain most of its keys."""
    votes: Counter[str] = Counter()
    for key in tensors:
        parts = key.split(".")
        for cut in range(len(parts)):
            after_wrapping = cut > 0 and parts[cut - 1] in WRAPPING
            if not after_wrapping and unwrapped(".".join(parts[cut:])) in wanted:
                votes["".join(f"{part}." for part in parts[:cut])] += 1
    most = max(votes.values(), default=0)
    prefixes = [prefix for prefix, count in votes.items() if count == most] if most > len(wanted) / 2 else [""]
    return [StateDict(wrapper, prefix, tensors) for prefix in prefixes]


def _some(items: list[str], joint: str) -> str:
    more = f"{joint}and {len(items) - NAMED_FAULTS} more" if len(items) > NAMED_FAULTS else ""
    return joint.join(items[:NAMED_FAULTS]) + more

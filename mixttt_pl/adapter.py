"""`mixttt_pl.adapt`: a Loop made from a preset, which can be saved and continued."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from mixttt_pl.adaptation.copying import copy_model
from mixttt_pl.adaptation.loop import Loop
from mixttt_pl.adaptation.method import Method
from mixttt_pl.differences import differences
from mixttt_pl.methods import changed, read_method
from mixttt_pl.models import checkpoint


class Adapter(Loop):
    def __init__(self, model: nn.Module, method: Method, **arguments: Any) -> None:
        super().__init__(model, method, **arguments)
        self._original = model
        self._identity = {"weights": checkpoint.fingerprint(model), "method": method.describe()}

    @torch.inference_mode(False)
    def adapted_model(self) -> nn.Module:
        """A copy of the model with the weights as they are now, in eval mode."""
        if checkpoint.fingerprint(self._original) != self._identity["weights"]:
            raise ValueError("The model has changed since `adapt` copied it, so the adapted weights no longer fit it.")
        model = copy_model(self._original)
        model.load_state_dict(self.adapted_weights(), strict=False)
        return model

    def save(self, path: str | Path, **record: Any) -> None:
        """Writes the adapted model for `mixttt_pl.load`, and the stream's state for `restore`."""
        checkpoint.save(self.adapted_model(), Path(path), adapted_from=self._identity, loop=self.state_dict(), **record)

    def restore(self, path: str | Path) -> None:
        """Continues from a file that `save` wrote, for the same source model and method."""
        content = checkpoint.read(Path(path).expanduser())
        if "loop" not in content:
            raise ValueError(f"{path} holds no adaptation to continue.")
        if changes := differences(content["adapted_from"], self._identity):
            raise ValueError(f"{path} comes from another source model or method ({'; '.join(changes[:6])}).")
        self.load_state_dict(content["loop"])


def adapt(
    model: nn.Module,
    method: str | Path | Method,
    *,
    source: Tensor | Dataset | None = None,
    seed: int = 0,
    precision: str | None = None,
    **settings: Any,
) -> Adapter:
    """Gives a callable that adapts a copy of `model` to unlabelled images and returns their logits.

    Args:
        model: Maps N x C x H x W images in [0, 1] to logits.
        method: A preset's name, a YAML file or a Method.
        source: Unlabelled training images, as a float or uint8 tensor or a Dataset, for the methods that need them.
        seed: Keys the randomness, together with each image's index.
        precision: 32-true, bf16-mixed or 16-mixed. By default the caller's autocast, or else the model's own type.
        settings: Override the method's, its objective's or its mixup's, such as steps=3, copies=8.
    """
    method = method if isinstance(method, Method) else read_method(method)
    return Adapter(model, changed(method, settings), source=source, seed=seed, precision=precision)

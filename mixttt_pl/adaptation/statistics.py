"""Which statistics BatchNorm normalises with. These functions change a model, so they get the Loop's own copy."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from mixttt_pl.adaptation.method import Statistics

PRIOR_IMAGES = 16


class BatchNorms:
    """A model's BatchNorm layers, which follow `mode`. In `running` mode each pass moves the stored statistics."""

    def __init__(self, model: nn.Module) -> None:
        self.mode: Statistics = "source"
        self.buffer_names: list[str] = []
        for name, layer in model.named_modules():
            if isinstance(layer, _BatchNorm) and layer.running_mean is not None and layer.running_var is not None:
                self.buffer_names += [key for key, _ in layer.named_buffers(name, recurse=False)]
                layer.register_forward_pre_hook(partial(self._choose, (layer.running_mean, layer.running_var)))
                layer.register_forward_hook(partial(self._restore, (layer.running_mean, layer.running_var)))

    def _choose(self, stored: tuple[Tensor, Tensor], layer: _BatchNorm, inputs: tuple[Tensor, ...]) -> None:
        x = inputs[0]
        measurable = x.numel() > x.shape[1]  # One value a channel has no variance, so the stored statistics serve.
        layer.training = measurable and self.mode in ("batch", "running")
        layer.track_running_stats = self.mode != "batch"
        if measurable and self.mode == "prior":
            variance, mean = torch.var_mean(x.detach().to(stored[0].dtype), [0, *range(2, x.ndim)])
            layer.running_mean = stored[0].lerp(mean, 1 / (PRIOR_IMAGES + 1))
            layer.running_var = stored[1].lerp(variance, 1 / (PRIOR_IMAGES + 1))

    def _restore(self, stored: tuple[Tensor, Tensor], layer: _BatchNorm, *_: object) -> None:
        if self.mode == "prior":
            layer.running_mean, layer.running_var = stored

"""Mixed precision that holds under `vmap` and on any CPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

PRECISIONS = {"32-true": None, "64-true": None, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}
PRODUCTS = (F.conv1d, F.conv2d, F.conv3d, F.linear)


def check_precision(precision: str) -> None:
    if precision in ("bf16-true", "16-true"):
        raise ValueError("Small updates vanish in 16-bit weights: use bf16-mixed or 16-mixed.")
    if precision not in PRECISIONS:
        raise ValueError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}.")


def ambient_dtype(device: torch.device) -> torch.dtype | None:
    """The type of the autocast region that the caller is in, if any."""
    return torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else None


@contextmanager
def region(device: torch.device, dtype: torch.dtype | None, batched: bool = False) -> Iterator[None]:
    """Computes in `dtype`, or in the weights' own type for None. The cast cache is off: it would hold old weights."""
    emulated = dtype is not None and device.type == "cpu" and not cpu_has(dtype)
    casts = _Casts(dtype, emulated) if dtype is not None and (batched or emulated) else nullcontext()
    with torch.autocast(device.type, dtype, enabled=dtype is not None, cache_enabled=False), casts:
        yield


@cache
def cpu_has(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available():
        return False
    if dtype == torch.float16:
        return torch.ops.mkldnn._is_mkldnn_fp16_supported()
    # oneDNN also claims bfloat16 on AVX-512 processors that lack it, and imitates it at a third of float32's speed.
    imitated = torch.cpu._is_avx512_supported() and not torch.cpu._is_avx512_bf16_supported()
    return torch.ops.mkldnn._is_mkldnn_bf16_supported() and not imitated


class _Casts(TorchFunctionMode):
    """Casts convolutions by hand, since autocast passes over them under `vmap`.

    A CPU without 16-bit instructions runs them 3 to 15 times slower than float32. There the operands and the result
    are rounded to 16 bits and the product is taken in float32, which is also how such instructions accumulate.
    """

    def __init__(self, dtype: torch.dtype, emulated: bool) -> None:
        super().__init__()
        self.dtype, self.compute = dtype, torch.float32 if emulated else dtype

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if func in PRODUCTS and args and args[0].dtype != torch.float64:
            with torch.autocast(args[0].device.type, enabled=False):
                result = func(*map(self._cast, args), **{name: self._cast(value) for name, value in kwargs.items()})
            return result.to(self.dtype)
        if func in (F.batch_norm, F.layer_norm, F.group_norm) and args and args[0].dtype == self.dtype:
            # Their batching rules refuse 16-bit inputs beside float32 weights and statistics.
            return func(args[0].float(), *args[1:], **kwargs).to(self.dtype)
        return func(*args, **kwargs)

    def _cast(self, value: Any) -> Any:
        return value.to(self.dtype).to(self.compute) if isinstance(value, Tensor) else value

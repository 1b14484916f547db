"""What a run ran on."""

import platform
from importlib.metadata import version
from typing import Any

import torch

PACKAGES = ("mixttt-pl", "torch", "torchvision", "lightning", "torchmetrics", "numpy", "pillow", "timm")


def environment(device: torch.device, devices: int) -> dict[str, Any]:
    cpu = f"CPU ({platform.machine()}, {torch.backends.cpu.get_cpu_capability()})"
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else cpu if device.type == "cpu" else device.type
    return {
        "versions": {"python": platform.python_version(), **{package: version(package) for package in PACKAGES}},
        "hardware": {"device": name, "devices": devices, "threads": torch.get_num_threads()},
    }

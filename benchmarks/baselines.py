"""What the speed benchmark compares with. Each gives a function from a batch of images to logits."""

from collections.abc import Callable
from copy import deepcopy

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision import transforms

from mixttt_pl import Network

Adapt = Callable[[Tensor], Tensor]


def plain_ttt(network: Network) -> Adapt:
    """TTT as its release goes about it: float32, a Pillow transform a copy, and the weights reloaded for each image."""
    network.encoder.normalise.norm = None  # The release keeps PyTorch's default memory layout.
    stored, device = deepcopy(network.state_dict()), next(network.parameters()).device
    augment = transforms.Compose(
        [transforms.RandomCrop(32, 4), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    )
    optimizer = torch.optim.SGD([*network.encoder.parameters(), *network.heads.parameters()], 1e-3)

    def one(image: Tensor) -> Tensor:
        network.load_state_dict(stored)
        picture = transforms.ToPILImage()(image)
        for _ in range(10):
            turns = torch.randint(4, (32,))
            copies = torch.stack([augment(picture).rot90(int(k), (1, 2)) for k in turns]).to(device)
            optimizer.zero_grad()
            F.cross_entropy(network.heads["rotation"](network.encoder(copies)), turns.to(device)).backward()
            optimizer.step()
        with torch.no_grad():
            return network(image[None].to(device))

    return lambda images: torch.cat([one(image) for image in images])


def peer_tent(network: Network) -> Adapt:
    """torch-ttt's Tent: one Adam step on a batch's statistics, kept, and then a pass that predicts."""
    from torch_ttt.engine.tent_engine import TentEngine

    engine = TentEngine(network, {"lr": 1e-3, "num_steps": 1, "copy_model": False}).eval()
    network.train()
    return lambda images: engine(images.to(next(network.parameters()).device))[0]

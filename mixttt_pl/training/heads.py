"""Gives an existing classifier an auxiliary head."""

from typing import get_args

import torch
from torch import nn

from mixttt_pl.common.checks import check_count
from mixttt_pl.common.draws import Draws
from mixttt_pl.loop.objective import unmixed
from mixttt_pl.methods.simclr import Contrastive
from mixttt_pl.methods.ttt import Rotation
from mixttt_pl.models.architecture import Head
from mixttt_pl.models.backbones.build import pooled_heads
from mixttt_pl.models.backbones.cutting import cut
from mixttt_pl.models.batch_hooks import with_batch_hooks
from mixttt_pl.models.copying import eager_copy
from mixttt_pl.models.network import Network
from mixttt_pl.source.given import Given, indexed_images
from mixttt_pl.source.pool import Pool

POOL_SIZE, BATCH_SIZE = 4096, 32


@torch.inference_mode(False)
@torch.enable_grad()
def add_head(
    model: nn.Module, head: Head, source: Given, *, steps: int = 200, seed: int = 0, check: bool = True
) -> Network:
    """A copy of `model` with a rotation or projection head on the features that its last Linear layer reads.

    The head alone is trained, on unlabelled `source` images, so the copy predicts as `model` does. With `check`,
    a model that does not fit them is refused first.
    """
    if head not in get_args(Head):
        raise ValueError(f"head must be rotation or projection, not {head!r}.")
    check_count("steps", steps)
    encoder = eager_copy(with_batch_hooks(model))
    like = next(encoder.parameters())
    pool = Pool(indexed_images(source, encoder, POOL_SIZE, seed, check), POOL_SIZE, seed, like)
    classifier, _ = cut(encoder, pool[:2])
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = Network(encoder, classifier, pooled_heads(head, classifier.in_features)).to(like).eval()
    task = Rotation(copies=1) if head == "rotation" else Contrastive()
    optimizer = torch.optim.Adam(network.heads.parameters())
    for step in range(steps):
        rng = Draws([(seed, step)], like.device)
        task.loss(network, *task.views(pool[rng.permutation(len(pool))[:BATCH_SIZE]], unmixed, rng)).backward()
        optimizer.step()
        optimizer.zero_grad()
    return network.requires_grad_(True)

"""Makes a Summary from source images, or from BatchNorm's stored statistics."""

from collections import Counter, defaultdict
from typing import Any

import torch
from torch import Tensor

from mixttt_pl.common.augment import translated
from mixttt_pl.common.spectrum import BANDS, Spectrum
from mixttt_pl.models.norms import NormLayer, image_moments
from mixttt_pl.models.private import Overrides, PrivateModel, classify
from mixttt_pl.source.pool import Reader
from mixttt_pl.source.summary import UNKNOWN_CLASS_SHARE, Moments, Summary

FEWEST_IMAGES = 8
IMAGES_FOR_A_CLASS = 10
MOST_IN_A_BATCH, MOST_BATCH_BYTES = 64, 2**29
MIRRORED_OF_A_CLASS, MOST_MIRRORED = 24, 384
MOST_CLASS_VALUES = 4_000_000


@torch.no_grad()
def measure(model: PrivateModel, pool: Reader) -> Summary:
    """One pass over the pool, and two over other views of a few images of each class."""
    if len(pool) < FEWEST_IMAGES:
        raise ValueError(f"A summary needs at least {FEWEST_IMAGES} source images, and better 1,000 or more.")
    shape = pool[:1].shape[1:]
    size = max(1, min(MOST_IN_A_BATCH, MOST_BATCH_BYTES // max(1, model.inspect(pool[:1]))))
    step = (shape[1:].numel() // 512 | 1) if model.task.spatial else 7  # Odd, so that it meets every column.
    spaced = (images.flatten(2)[:, :, ::step].transpose(1, 2).flatten(0, 1) for images in pool.batches(8))
    colours = torch.cat([some[:4096].clone() for some in spaced])
    axes = torch.linalg.eigh(torch.atleast_2d(colours.cpu().double().T.cov()))[1].T.flip(0)
    axes = axes.to(colours.dtype).to(colours.device)
    spectrum = Spectrum.of(axes, *shape[1:])
    sums: dict[str, Counter[str]] = defaultdict(Counter)
    signatures, probabilities, pixels = [], [], Counter[str]()
    by_class = model.task.one_label and model.classes * IMAGES_FOR_A_CLASS <= len(pool)
    views = _SecondViews(model)
    for images in pool.batches(size):
        vectors, logits = _vectors(model, images)
        probabilities.append(model.task.shares(logits))
        by_class &= model.classes * sum(rows.shape[1] for rows in vectors.values()) <= MOST_CLASS_VALUES
        for key, rows in vectors.items():
            _add(sums[key], rows, probabilities[-1] if by_class else None)
        views.add(images, logits)
        coefficients = spectrum(images)
        signatures.append(spectrum.signatures(coefficients))
        pixels.update({"power": coefficients.square().sum(0) / len(pool)})
        pixels.update({"colour": images.mean((2, 3)).sum(0) / len(pool)})
    shares, signature = torch.cat(probabilities), torch.cat(signatures)
    if not shares.isfinite().all():
        raise ValueError("The model's logits for the source images are not finite.")
    layers = {key: _moments(found, shares.sum(0)) for key, found in sums.items() if found["count"] == len(pool)}
    values: Any = {"axes": axes, **pixels, **_whitening(signature.mean(0), torch.atleast_2d(signature.T.cov()))}
    summary = Summary(len(pool), list(shape), values, layers, shares.mean(0), views.mirrored / views.tried.total())
    summary.mirror_counts = views.counts.round().long().tolist()
    summary.translation_agreement = None if model.task.spatial else views.moved / views.tried.total()
    _add(sums["signature"], summary.whitened(signature), shares if by_class else None)
    between = _moments(sums["signature"], shares.sum(0))["between"]
    summary.pixels["between"] = between if by_class else between / 4  # Spectra say less of the class than features.
    return summary.to(model.device, model.dtype)


def from_stored_statistics(model: PrivateModel, shape: torch.Size) -> Summary:
    """The stand-in where there are no source images. Its signatures are whitened as those of most photographs are."""
    like: dict[str, Any] = {"dtype": model.dtype, "device": model.device}
    identity = torch.eye(shape[0], **like)
    axes = Spectrum.of(identity, shape[0], 1).rows  # A DCT across the channels: their mean, then their differences.
    count = Spectrum.of(axes, *shape[1:]).bands
    bands = torch.arange(count, **like) * BANDS / count
    covariance = torch.kron(0.5 + 0.5 * identity, 0.92 ** (bands[:, None] - bands).abs())
    layers = {}
    for norm in model.norms:
        if norm.stores_statistics:
            mean, variance = norm.layer.running_mean.to(**like), norm.layer.running_var.to(**like)
            layers[norm.key] = {"mean": torch.cat([mean, variance + mean.square()])}
    pixels = {"axes": axes, **_whitening(covariance.new_zeros(len(covariance)), covariance)}
    return Summary(0, list(shape), pixels, layers, axes.new_full([model.classes], 1 / model.classes), 0.0)


def _vectors(model: PrivateModel, images: Tensor) -> tuple[dict[str, Tensor], Tensor]:
    """A row an image for each norm layer that runs once, on the whole batch; and the logits."""
    seen: dict[str, list[Tensor]] = defaultdict(list)

    def note(norm: NormLayer, values: Tensor) -> None:
        seen[norm.key].append(image_moments(values))

    logits = model.run(classify, images, overrides=Overrides(correction=note))
    vectors = {key: rows[0] for key, rows in seen.items() if [len(part) for part in rows] == [len(images)]}
    return vectors, logits


class _SecondViews:
    """How well predictions survive a mirror and a small move, on a few images of each main class.

    Attributes:
        counts: For each class, the images that kept it in the mirror, and those that had it.
    """

    def __init__(self, model: PrivateModel) -> None:
        self.model, self.tried, self.mirrored, self.moved = model, Counter[int](), 0.0, 0.0
        self.counts = torch.zeros(model.classes, 2)

    def add(self, images: Tensor, logits: Tensor) -> None:
        model, task, rows = self.model, self.model.task, []
        for row, main in enumerate(task.shares(logits).argmax(1).tolist()):
            if self.tried[main] < MIRRORED_OF_A_CLASS and self.tried.total() < MOST_MIRRORED:
                self.tried[main] += 1
                rows.append(row)
        if not rows:
            return
        own = task.predictions(logits[rows]).cpu()
        mirrored = task.predictions(task.unflipped(model.run(classify, images[rows].flip(3)))).cpu()
        both, had, _ = task.overlap(own, mirrored, model.classes).unbind(1)
        self.counts += torch.stack([both / had.clamp(min=1), had > 0], 2).sum(0)
        self.mirrored += (own == mirrored).sum().item() / own[0].numel()
        if not task.spatial:
            moved = task.predictions(model.run(classify, translated(images[rows]))).cpu()
            self.moved += (own == moved).sum().item() / own[0].numel()


def _add(sums: Any, rows: Tensor, shares: Tensor | None) -> None:
    rows = rows.cpu().double()
    sums.update({"count": len(rows), "sum": rows.sum(0), "squares": rows.square().sum(0)})
    if shares is not None:
        sums.update({"by_class": shares.cpu().double().T @ rows})


def _moments(sums: Any, class_sizes: Tensor) -> Moments:
    count, sizes = sums["count"], class_sizes.cpu().double()[:, None]
    mean = sums["sum"] / count
    variance = (sums["squares"] / count - mean.square()).clamp(min=0)
    if "by_class" not in sums:
        return {"mean": mean, "variance": variance, "between": UNKNOWN_CLASS_SHARE * variance}
    offsets = (sums["by_class"] - sizes * mean) / (sizes + 1)
    between = (sizes * offsets.square()).sum(0) / count
    return {"mean": mean, "variance": variance, "between": between, "offsets": offsets}


def _whitening(centre: Tensor, covariance: Tensor) -> dict[str, Tensor]:
    def like(values: Tensor) -> Tensor:
        return values.to(centre.dtype).to(centre.device)

    variances, components = torch.linalg.eigh(covariance.cpu().double())
    deviations = (variances.clamp(min=0) + 1e-3).sqrt()  # Grey images have no variance in colour.
    return {"centre": centre, "components": like(components), "deviations": like(deviations)}

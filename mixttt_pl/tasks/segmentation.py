"""A class for each pixel."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from mixttt_pl.storage.files import replacing
from mixttt_pl.tasks.metrics import confusion_matrix, mean_scores, percent
from mixttt_pl.tasks.task import Case, Counts, Scores, Tallies, Task

THINNED_SIDE, BATCH_PIXELS = 64, 2**21
SMALLEST_UNION = 1e-3
"""A class that covers less of the images than this share counts less in the agreement, since a few pixels are noise."""

ENLARGED_AT_ONCE, PALETTE_SIZE = 2**22, 256


class Segmentation(Task):
    """Logits are N x classes x H x W, at any resolution."""

    name = "segmentation"
    spatial = True
    score_titles: ClassVar = {"miou": "mIoU", "dice": "mean Dice"}
    class_titles: ClassVar = {"iou": "IoU", "dice": "Dice"}
    unscored = "they are in neither the true nor the predicted masks"
    kept = ("label", "found", "predicted", "source_found", "source_predicted", "compared", "changed")
    folders: ClassVar = {"mask": "masks", "unadapted_mask": "unadapted_masks"}

    def for_caller(self, logits: Tensor, outputs: int) -> Tensor:
        return logits[:, 1:] - logits[:, :1] if outputs == 1 else logits

    def unflipped(self, logits: Tensor) -> Tensor:
        return logits.flip(3)

    def thinned(self, values: Tensor) -> Tensor:
        """The places lie symmetrically, so a mirror image has the same ones."""
        for axis in (-2, -1):
            if (side := values.shape[axis]) > THINNED_SIDE:
                half = (2 * torch.arange(THINNED_SIDE // 2, device=values.device) + 1) * side // (2 * THINNED_SIDE)
                values = values.index_select(axis, torch.cat([half, side - 1 - half.flip(0)]))
        return values

    def shares(self, logits: Tensor) -> Tensor:
        return self.thinned(logits).softmax(1).mean((2, 3))

    def agreement(self, first: Tensor, second: Tensor) -> Tensor:
        """Of the masks themselves. On probabilities, mere confidence would score."""
        counts = self.overlap(first.max(1).indices, second.max(1).indices, first.shape[1])
        return counts.to(first.dtype) / first[0, 0].numel()

    def agreement_score(self, means: Tensor) -> Tensor:
        """The mean IoU over all classes. One that is never predicted scores 0."""
        both, first, second = means.unbind(-2)
        return (both / (first + second - both + SMALLEST_UNION)).mean(-1)

    def batch_size(self, most: int, pixels: int) -> int:
        return min(most, max(1, BATCH_PIXELS // pixels))

    def tally(self, adapted: Tensor, unadapted: Tensor, compared: Tensor, cases: Iterable[Case]) -> dict[str, Tensor]:
        """Writes the masks, and counts their pixels. The unadapted model's are written where there is a truth.

        Of the scored pixels of each class, `label` counts the true, `predicted` a model's, and `found` those of both.
        """
        pairs = zip(adapted, unadapted, compared.tolist(), cases, strict=True)
        rows = [self._tally_one(own, source if seen else None, case) for own, source, seen, case in pairs]
        tallies = {name: torch.from_numpy(np.array([row[name] for row in rows], np.int64)) for name in self.kept}
        small = torch.uint8 if adapted.shape[1] <= PALETTE_SIZE else torch.int32
        return tallies | {"prediction": self.predictions(adapted).cpu().to(small)}

    def counts(self, tallies: Tallies) -> Counts:
        labelled, right, source_right = (tallies[name].sum(1) for name in ("label", "found", "source_found"))
        return Counts(tallies["compared"], tallies["changed"], labelled, labelled - right, labelled - source_right)

    def score(self, tallies: Tallies) -> Scores:
        """A class that is in neither the truth nor a model's masks has no score under that model."""
        sums, columns = {name: tallies[name].sum(0) for name in self.kept}, {}
        for model in ("source_", ""):
            columns[f"{model}iou"] = _iou(sums, model)
            columns[f"{model}dice"] = percent(2 * sums[f"{model}found"], sums["label"] + sums[f"{model}predicted"])
        by_class = {
            label: {"count": int(sums["label"][label])} | {name: _known(own[label]) for name, own in columns.items()}
            for label in np.flatnonzero(sums["label"] + sums["predicted"] + sums["source_predicted"]).tolist()
        }
        changed = {"changed_percent": _known(percent(sums["changed"], sums["compared"]))}
        return Scores(mean_scores(by_class, {"iou": "miou", "dice": "dice"}) | changed, by_class)

    def columns(self, tallies: Tallies, classes: list[str], cases: Iterable[Case]) -> dict[str, list[Any]]:
        names = [(case.name, case.truth is not None) for case in cases]
        scores = {f"{model}miou": np.ma.masked_invalid(_iou(tallies, model)).mean(1) for model in ("source_", "")}
        scores["changed_percent"] = np.ma.masked_invalid(percent(tallies["changed"], tallies["compared"]))
        return {
            "mask": [f"{self.folders['mask']}/{name}" for name, _ in names],
            "unadapted_mask": [f"{self.folders['unadapted_mask']}/{name}" * known for name, known in names],
            **{name: values.round(4).tolist() for name, values in scores.items()},
        }

    def class_scores(self, tallies: Tallies, model: str, weights: np.ndarray) -> np.ndarray:
        return _iou({name: weights @ tallies[name] for name in ("label", f"{model}found", f"{model}predicted")}, model)

    def truth_of(self, targets: Tensor) -> Tensor:
        """From N x H x W or N x 1 x H x W class numbers, or from one-hot masks."""
        if targets.ndim not in (3, 4):
            raise ValueError(f"A segmenter's targets are N x H x W masks, and the loader's are {tuple(targets.shape)}.")
        truth = super().truth_of(targets)
        return truth if truth.ndim == 3 else truth[:, 0] if truth.shape[1] == 1 else truth.argmax(1)

    def for_metrics(self, logits: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
        return enlarged(logits, truth.shape[1:]).squeeze(1), truth

    def _tally_one(self, adapted: Tensor, unadapted: Tensor | None, case: Case) -> dict[str, Any]:
        size, classes = case.size(), len(adapted)
        after, before = decode(adapted, size), None if unadapted is None else decode(unadapted, size)
        row: dict[str, Any] = dict.fromkeys(self.kept, np.zeros(classes, int)) | {"compared": 0, "changed": 0}
        if case.folder:
            write_mask(after, classes, case.folder / self.folders["mask"] / case.name)
        if before is None:
            return row
        row |= {"compared": after.size, "changed": np.count_nonzero(after != before)}
        if case.truth is None:
            return row
        if case.folder:
            write_mask(before, classes, case.folder / self.folders["unadapted_mask"] / case.name)
        truth = case.truth()
        scored = (truth >= 0) & (truth < classes)
        for model, mask in (("source_", before), ("", after)):
            counts = confusion_matrix(truth[scored], mask[scored], classes)
            row |= {"label": counts.sum(1), f"{model}found": counts.diagonal(), f"{model}predicted": counts.sum(0)}
        return row


def _iou(tallies: Tallies, model: str) -> np.ndarray:
    found = tallies[f"{model}found"]
    return percent(found, tallies["label"] + tallies[f"{model}predicted"] - found)


def _known(score: np.ndarray) -> float | None:
    return None if np.isnan(score) else float(score)


def enlarged(logits: Tensor, size: tuple[int, ...]) -> Tensor:
    """N x K x H x W logits at another height and width."""
    return logits if logits.shape[2:] == size else F.interpolate(logits, size, mode="bilinear")


def decode(logits: Tensor, size: tuple[int, int]) -> np.ndarray:
    """One image's K x H x W logits as a mask of this size. It enlarges a few classes at a time."""
    best = logits.new_full(size, -torch.inf)
    mask, step = torch.zeros_like(best, dtype=torch.int64), max(1, ENLARGED_AT_ONCE // best.numel())
    for first in range(0, len(logits), step):
        values, classes = enlarged(logits[None, first : first + step], size)[0].max(0)
        mask, best = (classes + first).where(values > best, mask), best.maximum(values)
    return mask.cpu().numpy()


def palette(classes: int) -> np.ndarray:
    """A uint8 RGB colour for each class: black and white for two, and else those of PASCAL VOC."""
    if classes == 2:
        return np.array([[0, 0, 0], [255, 255, 255]], np.uint8)
    bits = np.arange(classes)[:, None] >> np.arange(24) & 1
    return (bits.reshape(classes, 8, 3) << np.arange(7, -1, -1)[:, None]).sum(1).astype(np.uint8)


def write_mask(mask: np.ndarray, classes: int, path: Path) -> None:
    """A PNG of class numbers: with a palette, or of 16 bits where the classes are too many for one."""
    image = Image.fromarray(mask.astype(np.uint8 if classes <= PALETTE_SIZE else np.uint16))
    if classes <= PALETTE_SIZE:
        image.putpalette(palette(classes).tobytes())
    with replacing(path) as scratch:
        image.save(scratch, "PNG", bits=8)

"""How the extractor drifts from its classifier, step by step."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.manifold import TSNE
from sklearn.metrics import silhouette_score
from torch.utils.tensorboard import SummaryWriter

from mixttt_pl.data.images import UNLABELLED
from mixttt_pl.loop.trace import kept_steps
from mixttt_pl.storage.migrations import read
from mixttt_pl.storage.run_files import DIAGNOSTICS

EMBEDDED_IMAGES = 1000
CURVES = {"error": "Error (%)", "weight_drift": "Weight drift (norm)", "feature_drift": "Feature drift (relative)"}


@dataclass
class Diagnostics:
    """Arrays by image and step, from step 0. `features` has only the steps in `self.steps`."""

    label: np.ndarray
    prediction: np.ndarray
    weight_drift: np.ndarray
    feature_drift: np.ndarray
    features: np.ndarray

    @classmethod
    def read(cls, folders: list[Path]) -> "Diagnostics":
        stored = [read(folder / DIAGNOSTICS, "arrays") for folder in folders]
        return cls(*(np.concatenate([one[name] for one in stored]) for name in cls.__dataclass_fields__))

    @property
    def steps(self) -> list[int]:
        return kept_steps(self.prediction.shape[1] - 1)

    def curves(self) -> dict[str, np.ndarray]:
        curves = {name: np.nanmean(getattr(self, name), 0) for name in ("weight_drift", "feature_drift")}
        if (known := self.label != UNLABELLED).any():
            curves["error"] = 100 * (self.prediction != self.label[:, None])[known].mean(0)
        return curves

    @property
    def finite(self) -> np.ndarray:
        return np.asarray(np.isfinite(self.features).all((1, 2)))

    @cached_property
    def sample(self) -> np.ndarray:
        """The images to embed."""
        return spread(np.flatnonzero(self.finite))

    def separation(self, place: int) -> float | None:
        """The silhouette of the true classes in feature space, from -1 to 1. It does not depend on t-SNE."""
        rows = self.sample[self.label[self.sample] != UNLABELLED]
        if not 1 < len(set(self.label[rows])) < len(rows):
            return None
        return float(silhouette_score(self.features[rows, place], self.label[rows]))


def spread(rows: np.ndarray) -> np.ndarray:
    """Up to 1,000 of the rows, evenly spaced."""
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), EMBEDDED_IMAGES)).astype(int)]


def curve_figure(methods: dict[str, Diagnostics]) -> Figure:
    figure = Figure((11, 3.2), layout="constrained")
    panels = dict(zip(CURVES, figure.subplots(1, len(CURVES)), strict=True))
    lines = []
    for number, diagnostics in enumerate(methods.values()):
        drawn = [panels[key].plot(curve, color=f"C{number}") for key, curve in diagnostics.curves().items()]
        lines += drawn[0]
    for key, panel in panels.items():
        panel.set(xlabel="Step", title=CURVES[key])
        panel.xaxis.get_major_locator().set_params(integer=True)
    for text in panels["weight_drift"].legend(lines, list(methods)).get_texts():
        text.set_parse_math(False)
    return figure


def embedding_figure(methods: dict[str, Diagnostics]) -> Figure:
    """The paper's Figure 1: a row for each method, a column for each kept step, coloured by true class."""
    figure = Figure((11, 3.6 * len(methods)), layout="constrained")
    grid = figure.subplots(len(methods), 3, squeeze=False)
    for panels, (name, diagnostics) in zip(grid, methods.items(), strict=True):
        rows = diagnostics.sample
        for panel in panels:
            panel.set_axis_off()
        for place, step in enumerate(diagnostics.steps if len(rows) > 3 else []):
            tsne = TSNE(perplexity=min(30, (len(rows) - 1) / 3), init="random", random_state=0)
            points = tsne.fit_transform(diagnostics.features[rows, place])
            panels[place].scatter(*points.T, c=diagnostics.label[rows] % 10, cmap="tab10", vmin=0, vmax=9, s=6)
            separation = diagnostics.separation(place)
            score = "" if separation is None else f"\nsilhouette {separation:.3f}"
            panels[place].set_title(f"{name}, step {step}{score}", parse_math=False)
    return figure


def log_diagnostics(writer: SummaryWriter, name: str, folder: Path) -> None:
    diagnostics = Diagnostics.read([folder])
    for key, curve in diagnostics.curves().items():
        for step, value in enumerate(curve):
            writer.add_scalar(f"by_step/{key}", value, step)
    for place, step in enumerate(diagnostics.steps):
        if (separation := diagnostics.separation(place)) is not None:
            writer.add_scalar("by_step/silhouette", separation, step)
    writer.add_figure("features", embedding_figure({name: diagnostics}), 0)

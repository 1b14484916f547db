"""What a run shows while it goes: a progress bar, and curves along the stream."""

from collections import Counter
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from torch import Tensor
from torchvision.utils import make_grid

from mixttt_pl.common.tensors import as_floats
from mixttt_pl.storage.journal import Piece, finished_positions

POINTS, SMALLEST_WINDOW = 200, 32
GRID_IMAGES, GRIDS = 8, 10


class ImageProgress(Callback):
    """On several devices it shows the first one's pace, scaled to all."""

    def __init__(self) -> None:
        self.bar = Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True))

    def on_test_start(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.is_global_zero:
            total = len(pl_module.data.done)
            task = self.bar.add_task("Adapting", total=total, completed=int(pl_module.data.done.sum()))

            def advance(piece: Piece) -> None:
                images = len(finished_positions(piece))
                self.bar.advance(task, min(images * trainer.world_size, total - self.bar.tasks[0].completed))

            pl_module.listeners.append(advance)
            self.bar.start()

    def on_test_end(self, trainer: Trainer, pl_module: Any, exception: BaseException | None = None) -> None:
        if trainer.is_global_zero:
            self.bar.stop()

    on_validation_start = on_predict_start = on_test_start
    on_validation_end = on_predict_end = on_exception = on_test_end


class LiveBoard(Callback):
    """Each point covers the images since the one before, and its step is the position in the run.

    On several devices it shows the first one's share.

    Args:
        pictures: Also write a few test images to TensorBoard, above what the method makes of them.
    """

    def __init__(self, pictures: bool = False) -> None:
        self.pictures = pictures

    def on_test_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._loggers = trainer.loggers if trainer.is_global_zero else []
        self._boards = [logger.experiment for logger in self._loggers if isinstance(logger, TensorBoardLogger)]
        self._data, self._cases = pl_module.data, pl_module.cases
        self._window = max(SMALLEST_WINDOW, len(self._data.done) // POINTS)
        self._counts: Counter[str] = Counter()
        self._position = self._next_grid = 0
        self._resets = sum(map(_resets, pl_module.journal.pieces.values()))
        if self._loggers:
            pl_module.listeners.append(self._note)
        for board in self._boards:
            chart = ["Multiline", ["stream/error", "stream/unadapted_error"]]
            board.add_custom_scalars({"Along the stream": {"Error, with and without adaptation (%)": chart}})

    def on_test_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, *_: Any, **__: Any) -> None:
        if self.pictures and self._boards and len(outputs["positions"]) and self._position >= self._next_grid:
            self._next_grid = self._position + max(self._window, len(self._data.done) // GRIDS)
            self._log_grids(pl_module, as_floats(batch["images"][:GRID_IMAGES], pl_module.dtype))

    def on_test_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._log_window()

    on_validation_start = on_predict_start = on_test_start
    on_validation_batch_end = on_predict_batch_end = on_test_batch_end
    on_validation_end = on_predict_end = on_test_end

    def _note(self, piece: Piece) -> None:
        self._resets += _resets(piece)
        if images := piece.get("images"):
            counts = self._cases.task.counts(self._cases.labelled(images))._asdict()
            self._counts.update({name: int(values.sum()) for name, values in counts.items()})
            self._counts["images"] += len(images["position"])
            self._position = int(images["position"][-1]) + 1
        if self._counts["images"] >= self._window:
            self._log_window()

    def _log_window(self) -> None:
        counts, self._counts = self._counts, Counter()
        if not counts["images"]:
            return
        values = {"stream/resets": float(self._resets)}
        if counts["compared"]:
            values["stream/changed"] = 100 * counts["changed"] / counts["compared"]
        if counts["labelled"]:
            values["stream/error"] = 100 * counts["wrong"] / counts["labelled"]
            values["stream/unadapted_error"] = 100 * counts["source_wrong"] / counts["labelled"]
        for logger in self._loggers:
            logger.log_metrics(values, self._position)

    def _log_grids(self, module: Any, images: Tensor) -> None:
        for name, changed in module.loop.preview(images).items():
            grid = make_grid(torch.cat([images, changed.clamp(0, 1)]).float().cpu(), len(images))
            for board in self._boards:
                board.add_image(f"test_images_above_{name}", grid, self._position)


def _resets(piece: Piece) -> int:
    return int(piece["work"]["resets"].sum()) if "work" in piece else 0

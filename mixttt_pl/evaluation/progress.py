"""A progress bar that counts images, since one batch of a slow method takes minutes."""

from typing import Any

from lightning import Callback, Trainer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from mixttt_pl.evaluation.module import finished_positions
from mixttt_pl.storage.journal import Piece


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

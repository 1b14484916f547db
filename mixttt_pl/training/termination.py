"""Ends a run cleanly, on one device or several: when its work is done, or on SIGTERM."""

import gc
import multiprocessing
import os
import select
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import torch.distributed as dist
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException

TERMINATED = 128 + signal.SIGTERM
# The process id of the first device, for the processes that Lightning starts from it.
PARENT = "MIXTTT_PARENT"
SHOW_CURSOR = b"\x1b[?25h"


class Termination(Callback):
    """Ends a run on SIGTERM, dropping the batch in flight. Every file is written whole, so nothing needs saving first.

    One process raises SIGTERMException. Several exit at once, since any of them may be waiting for another.
    Lightning's own handler waits for the batch and broadcasts to the other devices, which hangs if one of them is idle.
    """

    def __init__(self) -> None:
        self._received = False

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Takes the place of Lightning's handler, until Lightning restores the handlers at the end."""
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._raise if trainer.world_size == 1 else lambda *_: _exit(trainer))

    def on_test_batch_start(self, *_: Any, **__: Any) -> None:
        if self._received:  # Python swallows an exception that is raised inside a finaliser.
            raise SIGTERMException

    on_validation_start = on_predict_start = on_sanity_check_start = on_train_start = on_test_start
    on_validation_batch_start = on_predict_batch_start = on_train_batch_start = on_test_batch_start

    def _raise(self, *_: Any) -> NoReturn:
        self._received = True
        if hasattr(signal, "SIGCHLD"):  # torch raises an error for each loader worker that got the signal too.
            signal.signal(signal.SIGCHLD, lambda *_: None)
        raise SIGTERMException


@contextmanager
def raising_on_sigterm() -> Iterator[None]:
    """Lets `finally` blocks run, where SIGTERM would end the process on the spot."""
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(TERMINATED))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def watch(trainer: Trainer) -> None:
    """Makes this process, one of several, exit on SIGTERM or when the process that started it dies.

    A thread does it, because Python runs no signal handler while the main thread waits for another device.
    """
    parent = int(os.environ[PARENT]) if PARENT in os.environ and trainer.local_rank else None
    if "LOCAL_RANK" not in os.environ:
        os.environ[PARENT] = str(os.getpid())
    signals, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    signal.set_wakeup_fd(wakeup.detach(), warn_on_full_buffer=False)
    signal.signal(signal.SIGTERM, lambda *_: _exit(trainer))

    def wait() -> None:
        while parent in (None, os.getppid()):
            if select.select([signals], [], [], 0.2)[0] and signal.SIGTERM in signals.recv(64):
                break
        _exit(trainer)

    threading.Thread(target=wait, daemon=True).start()


def disconnect(trainer: Trainer) -> None:
    """Ends the process groups, once all devices have done their shared work.

    A thread of gloo's that is still busy when Python exits aborts its process, and the launcher then kills the others.
    """
    if dist.is_available() and dist.is_initialized():
        trainer.strategy.barrier()
        dist.destroy_process_group()
        gc.collect()  # The threads end with the last reference to their group.


def _exit(trainer: Trainer) -> NoReturn:
    try:
        if trainer.strategy.launcher is not None:
            trainer.strategy.launcher.kill(signal.SIGTERM)
        for worker in multiprocessing.active_children():
            worker.kill()
        if os.isatty(2):  # A progress bar hides it.
            os.write(2, SHOW_CURSOR)
    finally:
        os._exit(TERMINATED)

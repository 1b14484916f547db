"""What the release of format version 1 was recorded on, and how. `tests/released` replays it on today's code.

Run as a script with that release installed, it writes the recording to tests/stored/v1 again.
"""

import contextlib
import inspect
import io
import json
import re
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch
from helpers import class_folders, mixttt, pictures, pool, tiny

import mixttt_pl
from mixttt_pl import Method, Mixup, Objective, adapt

STORED = Path(__file__).parent / "stored" / "v1"
NORMS = ("group", "batch")
STREAMS = ("tent", "mixtent", "sar", "mixttt_online", "spectral_online", "every_hook_online")
COMMANDS = ("demo", "configs", "corrupt", "fit", "validate", "test", "predict", "tune", "benchmark", "report", "import")
RUN_FLAGS = ["--data.images=photos", "--data.source=train", "--data.shifts=[contrast,pixelate]", "--data.batch_size=3"]
RUN_FLAGS += ["--ckpt_path=model.ckpt", "--trainer.accelerator=cpu", "--trainer.logger=false"]
UNFINISHED = {"tent": [], "spectral_online": ["--method.objective.copies=2"], "mixttt_fast": []}


@dataclass
class EveryHook(Objective):
    """A user's objective, in which each hook changes the logits."""

    pull: float = 0.5

    needs_source = True
    batchable = False

    def rows(self, images):
        return 2 * images

    def prepare(self, model, pool):
        self._mean = torch.cat([model(images) for images in pool.batches(5)]).mean(0).detach()

    def observe(self, images):
        self.memory["seen"] = self.memory.get("seen", 0) + len(images)

    def start_epoch(self, epoch, images, batch_size, rng):
        self.memory["epoch"] = epoch + rng.uniform(1).item() / batch_size

    def views(self, images, mix, rng):
        return images, mix(images * rng.uniform(len(images), low=0.5).view(-1, 1, 1, 1))

    def loss(self, model, plain, dimmed):
        logits = model(plain)
        gap = (logits - model.classifier(model.encoder(dimmed))).square().mean()
        return gap * (1 + self.memory.get("epoch", 0)) + self.pull * (logits.mean(0) - self._mean).square().sum()

    def gradient(self, differentiate, weights, views):
        _, slope = differentiate(weights, views)
        return differentiate((weights.detach() - 0.01 * slope).requires_grad_(), views)

    def wants_reset(self):
        return self.memory["seen"] == 10

    def sizes(self):
        return {"seen": self.memory.get("seen", 0)}


def cases(presets):
    """By name: a preset or a Method, and its settings."""
    hooked = {"objective": EveryHook(), "mixup": Mixup(), "lr": 0.05, "momentum": 0.9}
    # At its own rate TTT++ diverges on the tiny network, which would magnify the last bit of any CPU.
    found = {name: (name, {"lr": 1e-5} if "tttpp" in name else {}) for name in presets}
    return found | {
        "every_hook_online": (Method(**hooked, reset="never", predict="before", statistics="batch"), {}),
        "every_hook_sample": (Method(**hooked, reset="sample", steps=2, average=3, statistics="prior"), {}),
        "every_hook_offline": (Method(**hooked, epochs=2, offline_batch_size=4, statistics="running"), {}),
        "skip_above": ("ttt", {"steps": 2, "skip_above": 0.28, "lr": 0.05}),
        "chunk": ("mixttt", {"steps": 2, "chunk": 3, "optimizer": "adam", "partners": "fixed", "ratio": "row"}),
        "every": ("tent", {"every": 4, "guard": True}),
        "norm_alone": ("norm", {"reset": "sample", "average": 3}),
        "no_steps": ("tent", {"steps": 0}),
    }


def calls():
    return pictures(16, seed=7).split([5, 5, 6])


def logits_of(adapter, batches):
    return torch.cat([adapter(batch) for batch in batches])


def signatures():
    """The parameters of each exported name, and of the adapter's methods."""
    adapter = type(adapt(tiny(), "source"))
    found = {name: getattr(mixttt_pl, name) for name in mixttt_pl.__all__}
    found |= {f"Adapter.{n}": f for n, f in inspect.getmembers(adapter, inspect.isfunction) if not n.startswith("_")}
    return {
        name: [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in parameters.values()]
        for name, value in found.items()
        for parameters in [inspect.signature(value).parameters]
    }


def flags(command):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        mixttt(command, "--help")
    return sorted(set(re.findall(r"^  (?:ARG: +)?(?:-\w[^-\n]*)?(--[\w.]+)", text.getvalue(), re.MULTILINE)))


def lay_out_pictures():
    class_folders(Path("train"), 14, size=8), class_folders(Path("photos"), 5, seed=1, size=8)


def record():
    from mixttt_pl.storage.presets import presets

    names = {kind: list(presets(kind)) for kind in ("methods", "fit", "benchmarks")}
    interface = {"signatures": signatures(), "presets": names, "flags": {name: flags(name) for name in COMMANDS}}
    (STORED / "interface.json").write_text(json.dumps(interface) + "\n")
    content = {"weights": {norm: tiny(norm).state_dict() for norm in NORMS}, "logits": {}, "descriptions": {}}
    for name, (method, settings) in cases(names["methods"]).items():
        for norm in NORMS:
            adapter = adapt(tiny(norm), method, source=pool(), **settings)
            content["logits"][name, norm] = logits_of(adapter, calls())
            content["descriptions"][name] = adapter.method.describe()
            if name in STREAMS and norm == "batch":
                adapter.reset()
                adapter(calls()[0])
                adapter.save(STORED / "streams" / f"{name}.ckpt")
    torch.save(content, STORED / "logits.pt")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        record_runs()


def record_runs():
    from mixttt_pl.results import journal

    lay_out_pictures()
    sizes = ["--model.backbone=resnet8", "--model.image_size=8", "--data.batch_size=8", "--trainer.max_epochs=2"]
    mixttt("fit", "--data.images=train", *sizes, "--model.head=rotation", "--model.norm=batch", "--out=fit")
    shutil.copy("fit/model.ckpt", "model.ckpt"), shutil.copy("model.ckpt", STORED / "batchnorm.ckpt")
    mixttt(
        "tune", "-c", "tent", "--ckpt_path=model.ckpt", "--data.source=train", "--search={lr: [0.01]}", "--out=tuned"
    )
    journal.SAVE_SECONDS, add = 0, journal.Journal.add

    def dying(self, piece):
        if len(self.pieces) == 3:
            raise KeyboardInterrupt
        add(self, piece)

    for name, more in UNFINISHED.items():
        journal.Journal.add = add
        mixttt("test", "-c", name, *RUN_FLAGS, *more, "--out", f"finished/{name}")
        journal.Journal.add = dying
        with contextlib.suppress(SystemExit):
            mixttt("test", "-c", name, *RUN_FLAGS, *more, "--out", f"unfinished/{name}")
    for folder in ("finished", "unfinished", "tuned"):
        shutil.rmtree(STORED / folder, ignore_errors=True)
        shutil.copytree(folder, STORED / folder, ignore=shutil.ignore_patterns(".lock"))


if __name__ == "__main__":
    sys.modules["released_cases"] = sys.modules["__main__"]
    EveryHook.__module__ = "released_cases"
    record()

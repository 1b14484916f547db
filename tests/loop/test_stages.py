"""The parts that a researcher adds, failed calls, skipped steps, and captured updates."""

from dataclasses import dataclass

import pytest
import torch
from helpers import pictures, pool, tiny
from torch.testing import assert_close

from mixttt_pl import Entropy, Loop, Method, Rotation, Stage, adapt
from mixttt_pl.loop.objective import Outcome
from mixttt_pl.methods.method import schedule_of
from mixttt_pl.methods.settings import changed, read_method, setting
from mixttt_pl.storage.identity import code_digests
from mixttt_pl.storage.presets import presets

CLOSE = {"rtol": 1e-8, "atol": 1e-8}


@dataclass
class RunningBias(Stage):
    """Subtracts the mean of all logits so far, which it keeps in place. It fails on a black image."""

    strength: float = 1.0

    def filter_output(self, step, logits):
        total = self.memory.setdefault("total", torch.zeros_like(logits[0])).add_(logits.sum(0))
        self.memory["count"] = self.memory.get("count", 0) + len(logits)
        if not step.images.flatten(1).any(1).all():
            raise KeyboardInterrupt
        return logits - self.strength * total / self.memory["count"]


def test_a_stage_is_set_by_name_saved_and_reset(tmp_path):
    model, method, images = tiny(), Method(stages=[RunningBias()], reset="never"), pictures(6)
    first, second = (adapt(model, method, **{"running_bias.strength": 0.5}) for _ in range(2))
    first(images[:4])
    first.save(tmp_path / "stream.ckpt")
    second.restore(tmp_path / "stream.ckpt")
    plain = model(images).detach()
    assert_close(second(images[4:]), plain[4:] - plain.mean(0) / 2, **CLOSE)
    second.reset()
    assert_close(second(images[4:]), plain[4:] - plain[4:].mean(0) / 2, **CLOSE)
    assert setting(second.method, "running_bias.strength") == 0.5 and not hasattr(method.stages[0], "memory")
    with pytest.raises(ValueError, match=r"method\.stages"):
        adapt(model, method).restore(tmp_path / "stream.ckpt")
    with pytest.raises(TypeError, match=r"Unknown setting running_bias\.rate.*running_bias\.strength"):
        changed(method, {"running_bias.rate": 1})


def test_a_stage_that_resets_for_each_image_sees_one_at_a_time():
    assert not Loop(tiny(), Method(stages=[RunningBias()], reset="sample"))(pictures(3)).any()


@pytest.mark.parametrize("name", ["tent", "mixttt_online", "spectral_online", "roid", "cotta", "rotta", "auto"])
def test_a_call_that_fails_midway_leaves_the_stream_as_it_was(name):
    stages = {"stages": [*read_method(name).stages, RunningBias()], **({"bank.size": 4} if name == "rotta" else {})}
    broken, unbroken = (adapt(tiny("batch"), name, source=pool(), **stages) for _ in range(2))
    count = 40 if name == "auto" else 5
    images = pictures(2 * count) / 2
    broken(images[:count]), unbroken(images[:count])
    with pytest.raises(KeyboardInterrupt):
        broken(torch.cat([images[count:], 0 * images[:1]]))
    assert torch.equal(broken(images), unbroken(images))


def test_images_of_another_size_do_not_wedge_a_paced_stream():
    model = torch.nn.Sequential(torch.nn.GroupNorm(1, 3), torch.nn.AdaptiveMaxPool2d(1), torch.nn.Flatten()).double()
    broken, unbroken = (adapt(model, "tent", every=4) for _ in range(2))
    broken(pictures(3, size=12)), unbroken(pictures(3, size=12))
    with pytest.raises(ValueError, match=r"\(3, 12, 12\), and these are \(3, 16, 16\)"):
        broken(pictures(3, size=16))
    assert torch.equal(broken(pictures(3, size=12)), unbroken(pictures(3, size=12)))


class SecondStepFails(Rotation):
    """On a white image, the second step's gradient is NaN."""

    def views(self, images, mix, rng):
        self.memory["step"] = self.memory.get("step", 0) + 1
        rows, turns = super().views(images, mix, rng)
        white = (images == 1).flatten(1).all(1).repeat_interleave(self.copies) & (self.memory["step"] == 2)
        return torch.where(white.view(-1, 1, 1, 1), torch.nan, rows), turns


@pytest.mark.parametrize("optimizer", [{"momentum": 0.9}, {"optimizer": "adam"}, {"optimizer": "nesterov"}])
def test_a_skipped_step_is_skipped_side_by_side_too(optimizer):
    def run(chunk, steps):
        adapter = adapt(tiny(), "ttt", objective=SecondStepFails(4), chunk=chunk, steps=steps, lr=0.01, **optimizer)
        return adapter(torch.cat([pictures(2), torch.ones(1, 3, 8, 8)]))

    assert_close(run(3, 2)[2], run(3, 1)[2], **CLOSE)
    assert not torch.allclose(run(3, 2)[0], run(3, 1)[0])
    assert_close(run(3, 4), run(1, 4), **CLOSE)


def test_no_update_leaves_momentum_alone_and_is_no_fault():
    class Choosy(Entropy):
        def outcome(self, model, *views):
            return Outcome(*super().outcome(model, *views)[:2], update=views[0].any())

    paused, unpaused = (adapt(tiny("batch"), "tent", objective=Choosy(), small_call=0) for _ in range(2))
    paused(pictures(4)), unpaused(pictures(4))
    paused(0 * pictures(4))
    assert paused.trace.skipped_updates == 0
    for _ in range(2):
        assert torch.equal(paused(pictures(4)), unpaused(pictures(4)))


def test_a_subclass_may_wrap_a_built_in_loss():
    class Doubled(Entropy):
        def loss(self, model, *views):
            return 2 * super().loss(model, *views)

    doubled, faster = (Loop(tiny(), Method(objective=one, lr=lr)) for one, lr in ((Doubled(), 0.1), (Entropy(), 0.2)))
    assert_close(doubled(pictures(4)), faster(pictures(4)), **CLOSE)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("source", ("image", False, None)),
        ("ttt", ("image", False, None)),
        ("norm", ("batch", False, None)),
        ("lame", ("batch", False, None)),
        ("tent", ("batch", True, None)),
        ("spectral_online", ("stream", True, 4)),
        ("auto", ("batch", True, None)),
        ("auto_offline", ("sample", False, None)),
        ("tttpp", ("set", False, None)),
    ],
)
def test_protocols(name, expected):
    method = read_method(name)
    assert tuple(vars(method.protocol).values())[:3] == expected and schedule_of(method.describe()) == method.protocol


def test_a_users_code_is_part_of_its_identity():
    def digests(body):
        names = {"__name__": "notebook", "Stage": Stage}
        exec(f"class Mine(Stage):\n def filter_output(self, step, logits): return {body}", names)
        return code_digests([names["Mine"]()])

    assert digests("logits * 2") == digests("logits * 2") != digests("logits * 3")
    assert not any(code_digests(read_method(name).parts.members) for name in presets("methods"))


def test_restore_refuses_another_pool(tmp_path):
    adapt(tiny(), "mixttt_online", source=pool()).save(tmp_path / "stream.ckpt")
    with pytest.raises(ValueError, match="source_images"):
        adapt(tiny(), "mixttt_online", source=pool().flip(3)).restore(tmp_path / "stream.ckpt")


def test_harm_that_can_be_foreseen_is_named_once():
    adapter = adapt(tiny("batch"), "sar", reset_below=10, margin=2)
    with pytest.warns(UserWarning) as caught:
        for image in pictures(9).split(1):
            adapter(image)
    assert ["reset_below" in str(warning.message) for warning in caught] == [True]


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("tent", ""),
        ("mixttt", "mixed"),
        ("ttt", "views"),
        ("spectral_online", "views"),
        ("roid", "views"),
        ("auto", "filtered"),
    ],
)
def test_a_preview_shows_what_the_method_works_on_and_changes_nothing(name, kinds):
    shown, plain = (adapt(tiny("batch"), name, source=pool(), steps=1) for _ in range(2))
    shown(pictures(3)), plain(pictures(3))
    found = shown.preview(pictures(4) / 4)
    assert list(found) == kinds.split() and all(images.shape == (4, 3, 8, 8) for images in found.values())
    assert torch.equal(shown(pictures(6)), plain(pictures(6)))

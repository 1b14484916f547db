"""The six published methods. stored/rivals.json holds what mariodoebler/test-time-adaptation (8b2ed63) gave for
these cases with the same random draws: the top logit of the last four images, and the last image's first two outputs.
"""

import json
from pathlib import Path

import pytest
import torch
from helpers import pictures, pool, tiny
from torch import nn
from torch.testing import assert_close

from mixttt_pl import Mixup, adapt
from mixttt_pl.methods.deyo import DeyoEntropy
from mixttt_pl.methods.settings import read_method

REFERENCE = json.loads((Path(__file__).parents[1] / "stored" / "rivals.json").read_text())
LEARNING = ["eata", "deyo", "roid", "cotta", "rotta"]


def case(classes, norm):
    torch.manual_seed(0)
    like = {"dtype": torch.float64}
    norms = [nn.BatchNorm2d(4, **like) if norm == "bn" else nn.GroupNorm(2, 4, **like) for _ in range(2)]
    first, second = (nn.Conv2d(inputs, 4, 3, 2, 1, bias=False, **like) for inputs in (3, 4))
    model = nn.Sequential(first, norms[0], nn.Tanh(), second, norms[1], nn.Flatten(), nn.Linear(64, classes, **like))
    model[-1].weight.data *= 8
    model(pictures(32, seed=3, size=16))
    return model.eval(), pool(120, size=16), 0.7 * pictures(200, size=16)


@pytest.mark.parametrize("key", REFERENCE)
def test_equals_the_reference_code(key):
    name, classes = key.split()
    model, source, images = case(int(classes), "bn")
    adapter = adapt(model, name, source=source)
    logits = [adapter(batch) for batch in images.split(50)][-1]
    last = logits[-1, :2].exp() if name == "lame" else logits[-1, :2]
    assert [*logits[-4:].amax(1).tolist(), *last.tolist()] == pytest.approx(REFERENCE[key], abs=1e-6)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.slow) if name == "cotta" else name for name in LEARNING]
)
def test_takes_mixup_and_continues_from_a_saved_stream(name, tmp_path):
    model, source, images = case(10, "bn")

    def adapter(low):
        return adapt(model, name, source=source, mixup=Mixup((low, 1)) if low else None)

    def run(adapter):
        return torch.cat([adapter(batch) for batch in images.split(70)])

    base, mixed, resumed = run(adapter(None)), adapter(0.5), adapter(0.5)
    assert_close(run(adapter(1)), base, rtol=0, atol=1e-9)
    assert not torch.allclose(run(mixed), base)
    mixed.save(tmp_path / "stream.ckpt", pictures=True)
    resumed.restore(tmp_path / "stream.ckpt")
    assert torch.equal(run(resumed), run(mixed))


@pytest.mark.parametrize("name", [*LEARNING, "lame"])
def test_one_image_a_call_gives_no_fault(name):
    adapter = adapt(tiny("batch"), name, source=pool())
    for image in pictures(3).split(1):
        assert adapter(image).isfinite().all() and adapter.trace.skipped_updates == adapter.trace.fallbacks == 0


def test_the_settings_are_those_for_the_nearest_number_of_classes_unless_given():
    def optimizer(method, classes):
        return method.parts.optimiser.resolved(method.objective, classes)

    found = [optimizer(read_method("cotta"), classes) for classes in (2, 200, 365, 21000)]
    assert found == [("adam", 1e-3)] * 2 + [("nesterov", 0.01)] * 2
    assert optimizer(adapt(tiny(), "roid", lr=0.5).method, 1000) == ("nesterov", 0.5)


def test_deyo_leaves_out_the_top_layers():
    kept = ["net.layer3.0.bn1.weight", "net.blocks.1.norm1.weight", "net.blocks.8.norm2.bias"]
    top = ["net.layer4.0.bn1.weight", "net.blocks.11.norm1.weight", "net.norm.weight"]
    assert DeyoEntropy().select(kept + top) == kept

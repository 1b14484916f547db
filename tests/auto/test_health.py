"""What health states."""

from copy import deepcopy

import pytest
import torch
from digit_streams import adapter_for, digit_images, error, shifted, streamed


@pytest.mark.parametrize(
    ("name", "shift", "sort", "size", "expected"),
    [
        ("tent", "contrast", False, 64, ("cannot tell", "contrast", False, None)),
        ("auto", "noise", True, 64, ("cannot tell", "noise", True, "filter and statistics")),
        ("source", "blur", False, 64, ("cannot tell", "blur", False, None)),
        ("collapse", "none", True, 16, ("harms", "none", True, None)),
        ("collapse", "none", False, 32, ("harms", "none", False, None)),
        ("collapse", "noise", False, 32, ("harms", "noise", False, None)),
    ],
)
def test_health(name, shift, sort, size, expected):
    images, labels = digit_images(False)
    adapter = adapter_for("batch", "tent", lr=1.0) if name == "collapse" else adapter_for("batch", name)
    rows = labels.argsort(stable=True) if sort else torch.arange(len(labels))
    images, labels = shifted(images, shift)[rows], labels[rows]
    assert adapter.health().images == 0
    logits, unadapted = streamed(adapter, images, size), adapter.unadapted(images)
    assert (error(logits, labels) > error(unadapted, labels) + 3) == (expected[0] == "harms")
    unjudged, health = deepcopy(adapter), adapter.health()
    assert (health.verdict, health.shift, health.ordered, health.correction) == expected
    assert health.changed == pytest.approx(error(logits, unadapted.argmax(1)), abs=1) and "help" not in str(health)
    assert torch.equal(adapter(images[:40]), unjudged(images[:40]))


def test_health_gives_the_lead_and_the_classes_beside_the_sources():
    images, labels = digit_images(True)
    adapter = adapter_for("batch")
    logits = streamed(adapter, shifted(images[(labels == 6) | (torch.arange(len(labels)) % 20 == 0)], "haze"))
    health, share = adapter.health(), 100 * (logits.argmax(1) == 6).float().mean().item()
    assert health.lead > 2 * health.lead_error > 0 and f"{health.lead:.1f} ± {health.lead_error:.1f}" in str(health)
    assert f"class 6 {share:.0f}% (10%)" in str(health)


def test_a_change_of_colour_is_not_called_noise():
    images, adapter = digit_images(False)[0], adapter_for("batch")
    streamed(
        adapter, 0.2 + images * torch.tensor([0.8, 0.3, 0.7]).view(3, 1, 1) + 0.005 * torch.rand_like(images) - 0.005
    )
    assert adapter.health().shift in ("other", "contrast")

"""align, auto, summaries, health and export, on small networks trained on scikit-learn's digits."""

from copy import deepcopy
from functools import cache

import pytest
import torch
import torch.nn.functional as F
from helpers import pictures, pool, tiny
from PIL import Image
from torch import nn
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader, TensorDataset

from mixttt_pl import adapt, load, summarise
from mixttt_pl.adaptation.align import clusters, window
from mixttt_pl.adaptation.align.filter import SpectrumFilter
from mixttt_pl.adaptation.align.order import ClassOrder
from mixttt_pl.adaptation.static import static_weights
from mixttt_pl.data.digits import digits

pytestmark = pytest.mark.filterwarnings("ignore:BatchNorm takes")
CLOSE = {"rtol": 1e-6, "atol": 1e-6}


@cache
def digit_images(train):
    images = digits(train)
    return torch.stack([images[row][0] for row in range(len(images))]) / 255, torch.from_numpy(images.labels)


@cache
def trained(norm):
    """A small network that gets about 95% of the test digits right."""
    torch.manual_seed(0)
    layer = {"batch": nn.BatchNorm2d, "group": lambda width: nn.GroupNorm(2, width), "layer": nn.Identity}[norm]
    blocks = [(nn.Conv2d(a, b, 3, 2, 1), layer(b), nn.ReLU()) for a, b in ((3, 12), (12, 24))]
    top = [nn.Linear(384, 32), nn.LayerNorm(32) if norm == "layer" else nn.Identity(), nn.ReLU(), nn.Linear(32, 10)]
    model = nn.Sequential(*blocks[0], *blocks[1], nn.Flatten(), *top)
    optimizer, (images, labels) = torch.optim.Adam(model.parameters(), 5e-3), digit_images(True)
    for rows in torch.cat([torch.randperm(len(images)) for _ in range(6)]).split(64):
        optimizer.zero_grad()
        F.cross_entropy(model(images[rows]), labels[rows]).backward()
        optimizer.step()
    return model.eval()


def shifted(images, name):
    noise = torch.randn(images.shape, generator=torch.Generator().manual_seed(0))
    return {
        "none": images,
        "contrast": 0.4 + 0.15 * images,
        "noise": (images + 0.3 * noise).clamp(0, 1),
        "haze": (0.35 + 0.3 * images + 0.07 * noise).clamp(0, 1),
        "blur": F.avg_pool2d(F.pad(images, [2] * 4, "replicate"), 5, 1),
    }[name]


def error(logits, labels):
    return 100 * (logits.argmax(1) != labels).float().mean().item()


def streamed(adapter, images, size=64):
    return torch.cat([adapter(batch) for batch in images.split(size)])


def adapter_for(norm, name, **settings):
    return adapt(trained(norm), name, source=digit_images(True)[0], **settings)


@pytest.mark.parametrize(
    ("norm", "name"),
    [
        *(("batch", name) for name in ("norm", "tent", "eata", "roid", "deyo", "align", "align_single", "auto")),
        *((norm, name) for norm in ("group", "layer") for name in ("align", "auto")),
    ],
)
def test_lowers_the_error_of_a_trained_network(norm, name):
    images, labels = digit_images(False)
    images, adapter = shifted(images, "contrast"), adapter_for(norm, name)
    assert error(streamed(adapter, images), labels) < error(adapter.unadapted(images), labels) - 15


@pytest.mark.parametrize("norm", ["batch", "group", "layer"])
@pytest.mark.parametrize("classes", [10, 3, 1])
def test_a_clean_stream_is_left_alone_whatever_its_classes(norm, classes):
    images, labels = digit_images(False)
    images = images[labels < classes]
    adapter = adapter_for(norm, "auto")
    assert error(streamed(adapter, images), adapter.unadapted(images).argmax(1)) <= 1
    assert adapter.health().shift == "none"


@pytest.mark.parametrize("norm", ["batch", "group", "layer", "none"])
@pytest.mark.parametrize("name", ["align", "auto", "align_single"])
def test_how_the_stream_is_cut_changes_nothing_even_across_a_saved_state(norm, name):
    images = torch.cat([pictures(70) / 4, pictures(40, seed=3)])
    whole, first, second = (adapt(tiny(norm), name, source=pool(60)) for _ in range(3))
    start = streamed(first, images[:45], 1)
    second.load_state_dict(first.state_dict())
    with torch.inference_mode():
        assert_close(torch.cat([start, streamed(second, images[45:], 7)]), whole(images), **CLOSE)


@pytest.mark.parametrize("shape", [(1, 9, 14), (5, 20, 8), (2, 4, 4)])
def test_any_size_and_channel_count(shape):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(torch.Size(shape).numel(), 4))
    source, images = torch.rand(200, *shape), torch.rand(96, *shape)
    adapter = adapt(model, source=source)
    adapter(0.2 + images / 4)
    assert (adapter.preview(0.2 + images / 4)["filtered"] - images).abs().mean() < 0.05


def test_a_new_shift_is_noticed_and_mixed_ones_are_kept_apart():
    images, labels = digit_images(False)
    parts = [shifted(images, name) for name in ("contrast", "noise", "blur")]
    apart = sum(error(streamed(adapter_for("batch", "align"), part), labels) for part in parts) / 3
    order = torch.randperm(1200, generator=torch.Generator().manual_seed(0))
    for rows in (torch.arange(1200), order):
        assert (
            error(streamed(adapter_for("batch", "align"), torch.cat(parts)[rows]), labels.repeat(3)[rows]) < apart + 4
        )
    blind = adapter_for("batch", "align", **{"window.separation": 1e9, "window.outlier": 1e9})
    assert error(streamed(blind, torch.cat(parts)[order]), labels.repeat(3)[order]) > apart + 8


@pytest.fixture
def restarts(monkeypatch):
    """Gives the numbers of images after which `align` starts its window again."""

    def run(images):
        changes, observe = [], window.ShiftWindow.observe

        def noting(self, step):
            observe(self, step)
            changes.append("changed" in step.notes)

        with monkeypatch.context() as patch:
            patch.setattr(window.ShiftWindow, "observe", noting)
            streamed(adapter_for("batch", "align"), images)
        return [32 * number for number, changed in enumerate(changes, 1) if changed]

    return run


def noisy(images, levels):
    noise = torch.randn(images.shape, generator=torch.Generator().manual_seed(0))
    return (images + levels[:, None, None, None] * noise).clamp(0, 1)


def test_a_shift_close_to_the_last_is_noticed_and_a_steady_one_is_kept(restarts):
    images = digit_images(True)[0][torch.randperm(800, generator=torch.Generator().manual_seed(0))]
    noticed = restarts(noisy(images, torch.where(torch.arange(800) < 416, 0.3, 0.34)))
    # A first restart may keep some images of the old shift, which a second one drops.
    assert len(noticed) in (1, 2) and all(416 < place <= 416 + 256 for place in noticed)
    assert restarts(noisy(images, torch.full([800], 0.3))) == []


def test_a_change_of_class_is_no_new_shift(restarts):
    images, labels = digit_images(True)
    images = torch.cat([images[labels == label] for label in (3, 8, 9, 5, 2)])
    assert restarts(noisy(images, torch.full([len(images)], 0.3))) == []


def test_a_burst_of_one_of_the_mixed_shifts_is_no_new_shift(restarts):
    images, places = digit_images(True)[0][:640], torch.arange(640)
    assert restarts(noisy(images, torch.where((places % 2 == 0) & (places < 512), 0.05, 0.4))) == []


def test_following_the_mix_of_classes_helps_an_uneven_stream_and_can_be_switched_off():
    images, labels = digit_images(True)
    images, labels = shifted(images[labels < 2], "blur"), labels[labels < 2]
    following, fixed = adapter_for("batch", "align"), adapter_for("batch", "align", **{"moments.follow": 0})
    assert error(streamed(following, images), labels) < error(streamed(fixed, images), labels) - 10
    assert "follow" not in str(following.method.describe()) and "follow" in str(fixed.method.describe())


@pytest.mark.parametrize("norm", ["batch", "group", "layer"])
def test_a_filter_is_withdrawn_only_where_it_takes_the_later_layers_further_from_the_source(norm, monkeypatch):
    images, labels = digit_images(True)
    images, labels = images[labels < 3], labels[labels < 3]
    helped = adapter_for(norm, "align")
    streamed(helped, shifted(images, "haze"))
    assert helped.frozen()["filter"] is not None

    gain = torch.zeros(3, 16, 16)
    gain[:, :3, :3] = 1
    monkeypatch.setattr(SpectrumFilter, "measure", lambda *_: (gain, torch.zeros(3)))
    misled = adapter_for(norm, "align")
    assert error(streamed(misled, images), labels) < error(trained(norm)(images), labels) + 3
    assert misled.frozen()["filter"] is None


def test_memory_does_not_grow_with_the_stream(monkeypatch):
    monkeypatch.setattr(window, "MOST_IMAGES", 64)
    monkeypatch.setattr(window, "LONGEST_SPAN", 256)
    adapter, sizes = adapt(tiny("layer"), source=pool(60)), []
    for seed in range(3):
        streamed(adapter, pictures(512, seed) / 4)
        sizes.append(sum(leaf.nbytes for leaf in tree_leaves(adapter.state_dict()) if isinstance(leaf, torch.Tensor)))
    assert sizes[0] == sizes[2]


def test_order_helps_a_sorted_stream_and_leaves_a_shuffled_or_collapsed_one():
    labels = torch.arange(600) // 30 % 10
    logits = 2 * F.one_hot(labels) + torch.randn(600, 10, generator=torch.Generator().manual_seed(0))

    def smooth(logits):
        order = ClassOrder()
        order.memory = {}
        return order.smooth(logits)

    assert error(smooth(logits), labels) < error(logits, labels) / 2
    shuffled = logits[torch.randperm(600, generator=torch.Generator().manual_seed(0))]
    for stream in (shuffled, shuffled + 4 * F.one_hot(torch.tensor(3), 10)):
        assert torch.equal(smooth(stream), stream)


@pytest.mark.parametrize(
    ("norm", "given", "said", "unsaid"),
    [
        ("layer", "images", "source images, it uses: the input filter", "norm layers"),
        ("layer", "summary", "self-training, the order", "mixed with"),
        ("batch", "images", "the norm layers' statistics", "self-training"),
        ("batch", None, "only BatchNorm's stored statistics", "filter"),
        ("group", None, "nothing of the source, it uses: the order of the stream.", "statistics"),
    ],
)
def test_auto_uses_what_it_is_given_and_says_so(norm, given, said, unsaid):
    model, source, (images, labels) = trained(norm), digit_images(True)[0], digit_images(False)
    arguments = {"images": {"source": source}, "summary": {"summary": summarise(model, source)}}.get(given, {})
    adapter, images = adapt(model, **arguments), shifted(images, "haze")
    assert said in adapter.plan and unsaid not in adapter.plan
    gain = error(model(images), labels) - error(streamed(adapter, images), labels)
    assert gain == 0 if (norm, given) == ("group", None) else gain > 15
    moved = any(not value.equal(model.get_parameter(name)) for name, value in adapter.adapted_weights().items())
    assert moved == ("self-training" in adapter.plan)


def test_auto_mixes_with_source_images_only_if_asked():
    model, source, images = trained("layer"), digit_images(True)[0], shifted(digit_images(False)[0][:128], "haze")
    expected = adapt(model, summary=summarise(model, source))(images)
    plain, mixed = adapt(model, source=source), adapt(model, source=source, **{"teacher.mixing": 0.3})
    assert_close(plain(images), expected, rtol=0, atol=1e-3)
    assert (mixed(images) - expected).abs().max() > 5e-3
    assert "mixed with source images" in mixed.plan and "mixed" not in plain.plan


def test_auto_backs_off_when_learning_harms():
    images, labels = digit_images(False)
    images, adapter, resets = shifted(images, "haze").repeat(2, 1, 1, 1), adapter_for("layer", "auto", lr=2.0), 0
    for batch in images[:640].split(32):
        adapter(batch)
        resets += adapter.trace.resets
    assert resets == 1 and adapter.state_dict()["stages"]["teacher"]["stopped"]
    assert error(adapter(images[640:]), labels[240:]) < 12


def test_a_summary_serves_as_the_images_do_and_only_its_own_model(tmp_path):
    model, source, images = tiny("batch", dtype=torch.float32), pool(60), pictures(70) / 4
    summarise(model, source).save(tmp_path / "source.summary")
    expected = adapt(model, "align", source=source)(images)
    for same in (model, nn.DataParallel(model)):
        assert_close(adapt(same, "align", summary=tmp_path / "source.summary")(images), expected, rtol=0, atol=1e-4)
    with pytest.raises(ValueError, match=r"made for another model \(weights"):
        adapt(tiny("batch", seed=1), "align", summary=tmp_path / "source.summary")
    flexible = nn.Sequential(nn.AdaptiveAvgPool2d(8), model)
    with pytest.raises(ValueError, match=r"summary is of \(3, 8, 8\) images"):
        adapt(flexible, "align", summary=tmp_path / "source.summary")(pictures(2, size=16))
    torch.save(torch.load(tmp_path / "source.summary") | {"format_version": 2}, tmp_path / "later.summary")
    with pytest.raises(ValueError, match="Upgrade"):
        adapt(model, summary=tmp_path / "later.summary")


@pytest.mark.parametrize(
    "name", ["cifar10_rotation", "cifar10_contrastive", "cifar100_rotation", "cifar100_contrastive"]
)
def test_a_shipped_checkpoint_brings_its_summary_until_its_weights_change(name):
    network = load(name)
    assert "a summary of the source" in adapt(network).plan
    next(network.parameters()).data += 1
    assert "a summary of the source" not in adapt(network).plan.partition(",")[0]


def test_the_source_may_be_a_loader_or_a_folder(tmp_path):
    source = pool(20)
    for row, image in enumerate(source):
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(tmp_path / f"{row:02}.png")
    expected = adapt(tiny(), "align", source=source)(pictures(40) / 4)
    for given in (tmp_path, DataLoader(TensorDataset(source / 255), 8)):
        assert_close(adapt(tiny(), "align", source=given)(pictures(40) / 4), expected, **CLOSE)


@pytest.mark.parametrize(
    ("name", "shift", "sort", "size", "expected"),
    [
        ("tent", "contrast", False, 64, ("helps", "contrast", False)),
        ("auto", "noise", True, 64, ("helps", "noise", True)),
        ("source", "blur", False, 64, ("cannot tell", "blur", False)),
        ("collapse", "none", True, 16, ("harms", "none", True)),
        ("collapse", "none", False, 32, ("harms", "none", False)),
    ],
)
def test_health(name, shift, sort, size, expected):
    images, labels = digit_images(False)
    adapter = adapter_for("batch", "tent", lr=1.0) if name == "collapse" else adapter_for("batch", name)
    rows = labels.argsort(stable=True) if sort else torch.arange(len(labels))
    images, labels = shifted(images, shift)[rows], labels[rows]
    assert adapter.health().images == 0
    gain = error(adapter.unadapted(images), labels) - error(streamed(adapter, images, size), labels)
    assert {"helps": gain > 3, "harms": gain < -3, "cannot tell": gain == 0}[expected[0]], gain
    unjudged, health = deepcopy(adapter), adapter.health()
    assert (health.verdict, health.shift, health.ordered) == expected and "400 predictions" in str(health)
    assert torch.equal(adapter(images[:40]), unjudged(images[:40]))


@pytest.mark.parametrize(
    ("norm", "name", "lost"),
    [
        ("batch", "tent", []),
        ("batch", "norm", []),
        ("batch", "cotta", []),
        ("batch", "auto", ["the input filter"]),
        ("group", "align", ["the input filter", "the statistics of the GroupNorm layers"]),
        ("layer", "auto", ["the input filter"]),
    ],
)
def test_an_export_keeps_the_gain_on_unseen_images(norm, name, lost):
    (images, labels), adapter = (
        digit_images(False),
        adapter_for(norm, name, **{"teacher.views": 2} if name == "cotta" else {}),
    )
    images = shifted(images, "haze")
    streamed(adapter, images[:256])
    static, unseen = adapter.export(), images[256:]
    assert_close(static(unseen[:1]), static(unseen)[:1], rtol=1e-4, atol=1e-4)
    weights, missing = static_weights(trained(norm), adapter.frozen())
    assert [what for what in missing if "logits" not in what] == lost
    if not lost:
        plain = deepcopy(trained(norm))
        plain.load_state_dict(weights)
        assert_close(plain(unseen), static(unseen))
    assert error(static(unseen), labels[256:]) < error(adapter(unseen), labels[256:]) + 3


def test_rottas_export_is_its_teacher():
    adapter = adapt(tiny("batch"), "rotta", **{"bank.size": 8, "teacher.rate": 0.5})
    adapter(pictures(20) / 2)
    assert_close(adapter.export()(pictures(3)), adapter(pictures(3)), **CLOSE)


def test_says_what_cannot_be_exported():
    for name, cause in (("ttt", "each image on its own"), ("lame", "neither weights"), ("tent", "no image yet")):
        with pytest.raises(ValueError, match=cause):
            adapt(tiny("batch"), name).export()
    adapter = adapt(tiny("batch"), "tent")
    adapter(pictures(8))
    with pytest.warns(UserWarning, match="would lose the gain"):
        adapter.adapted_model()
    adapter.load_state_dict({key: value for key, value in adapter.state_dict().items() if key != "recent"})
    with pytest.raises(ValueError, match="saved without the stream's statistics"):
        adapter.export()


def test_many_shifts_that_fill_each_others_gaps_are_kept_apart():
    generator = torch.Generator().manual_seed(0)
    means = 5 * torch.eye(30)[:8]
    means[:, -1] = 6
    means[0, -1] = -6
    rows = means.repeat_interleave(200, 0) + torch.randn(1600, 30, generator=generator)
    found = clusters.nearest(rows, clusters.cluster(rows, 2.0))[1].view(8, 200)
    assert len(found.mode(1).values.unique()) == 8
    assert len(clusters.cluster(rows[200:400], 2.0)) == 1


def test_clusters_that_sort_one_shift_by_content_are_pooled():
    images, labels = digit_images(False)
    tint = 0.04 * torch.tensor([1, 0, -1]).view(3, 1, 1) * images * (labels < 3).view(-1, 1, 1, 1)
    images, fixed = shifted(images, "contrast") + tint, {"moments.follow": 0}
    whole, pooled, split = (
        error(streamed(adapter_for("batch", "align", **fixed, **settings), images), labels)
        for settings in ({"window.separation": 1e9}, {}, {"pooling.margin": 1e9})
    )
    assert pooled < whole + 3 and split > pooled + 5

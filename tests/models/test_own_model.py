"""A user's own model, from the command line."""

import shutil
from pathlib import Path

import pytest
import torch
from helpers import CLASSES, mixttt, pictures, predictions, refusal
from safetensors.torch import save_file
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

from mixttt_pl import add_head

RUN = Path("run")


def trained(net, images, labels):
    optimizer = torch.optim.Adam(net.parameters(), 0.1)
    for _ in range(10):
        logits = net(images)
        logits = torch.stack([0 * logits, logits], 1) if logits.ndim == 1 else logits
        torch.nn.functional.cross_entropy(logits, labels).backward()
        optimizer.step()
        optimizer.zero_grad()
    return net.eval()


def read(folder):
    return torch.utils.data.default_collate(list(ImageFolder(folder, ToTensor())))


def confidences(folder):
    return [float(row["confidence"]) for row in predictions(folder)]


@pytest.mark.parametrize(
    "arguments", [["--module.width", 4], ["--module.init_args.width=4"], ["--module.init_args", '{"width": 4}']]
)
def test_a_class_with_init_arguments_and_the_source_folders_names(mine, train, photos, arguments, capsys):
    net = trained(mine.Net(4), *read(train))
    save_file(net.state_dict(), "weights.safetensors")
    flags = ["test", "--ckpt_path=weights.safetensors", "--module", "my_nets.Net", *arguments, "--model.image_size=12"]
    flags += ["--data.images", photos, "--out", RUN]
    assert "--model.classes" in refusal(capsys, *flags)
    mixttt(*flags, "--data.source", train)
    assert "named by the source data" in capsys.readouterr().out
    confidence, prediction = net(read(photos)[0]).softmax(1).max(1)
    assert [row["prediction_name"] for row in predictions(RUN)] == [CLASSES[number] for number in prediction]
    assert confidences(RUN) == pytest.approx(confidence.tolist(), abs=1e-5)


def test_a_subset_of_the_classes(mine, train, photos):
    net = trained(mine.Net(4), *read(train))
    torch.save(net.state_dict(), "weights.pth")
    shutil.copytree(photos, "two", ignore=shutil.ignore_patterns("green"))
    flags = ["--ckpt_path=weights.pth", "--module=my_nets.Net", "--module.width=4", "--model.image_size=12"]
    mixttt("test", *flags, "--data.source", train, "--data.images=two", "--data.class_subset=true", "--out", RUN)
    assert confidences(RUN) == pytest.approx(net(read("two")[0])[:, [0, 2]].softmax(1).amax(1).tolist(), abs=1e-5)
    assert [row["label_name"] for row in predictions(RUN)] == ["blue"] * 5 + ["red"] * 5


@pytest.mark.parametrize("hidden", [False, True])
def test_a_lightning_module_gets_what_its_data_module_gives(mine, photos, hidden, capsys):
    lit = mine.Lit(4).eval()
    torch.save({"state_dict": lit.state_dict(), "hyper_parameters": {"width": 4}}, "epoch=9.ckpt")
    flags = ["--module=my_nets.Lit", "--ckpt_path", "epoch=9.ckpt", "--datamodule=my_nets.Photos"]
    flags += ["--datamodule.root", photos, "--datamodule.hidden", hidden]
    mixttt(
        "test",
        "-c",
        "norm",
        *flags,
        "--method.small_call=0",
        "--data.batch_size=5",
        "--data.class_order=stored",
        "--out",
        RUN,
    )
    batches = mine.Photos(photos).test_dataloader()
    expected = torch.cat([lit.train()(images)["logits"] for images, _ in batches]).softmax(1).amax(1)
    assert confidences(RUN) == pytest.approx(expected.tolist(), abs=1e-4)
    assert predictions(RUN)[0]["label_name"] == "blue"
    if hidden:
        assert "--model.mean" in refusal(capsys, "test", "-c", "memo", *flags)


@pytest.fixture
def mine_on_photos(mine, train, photos):
    torch.save({"model": trained(mine.Net(4), *read(train)).state_dict()}, "weights.pth")
    model = ["--ckpt_path=weights.pth", "--module=my_nets.Net", "--module.width=4", "--model.image_size=12"]
    return [*model, "--data.images", photos]


def test_an_export_keeps_the_streams_statistics(mine, mine_on_photos, photos, capsys):
    mixttt("predict", "-c", "norm", *mine_on_photos, "--out", RUN)
    assert "--module" in refusal(capsys, "export", RUN, "--out=static.pt2")
    for name in ("static.pt2", "static.pth"):
        mixttt("export", RUN, "--module=my_nets.Net", "--out", name)
    net, images = mine.Net(4).eval(), read(photos)[0]
    net.load_state_dict(torch.load("static.pth")["model"])
    for static in (net, torch.export.load("static.pt2").module()):
        assert static(images).softmax(1).amax(1).tolist() == pytest.approx(confidences(RUN), abs=2e-3)
    assert "exists already" in refusal(capsys, "export", RUN, "--module=my_nets.Net", "--out=weights.pth")


def test_a_per_image_method_has_nothing_to_export(mine_on_photos, capsys):
    mixttt("predict", "-c", "memo", *mine_on_photos, "--data.limit=1", "--out", RUN)
    assert "each image alone" in refusal(capsys, "export", RUN, "--module=my_nets.Net", "--out=static.pt2")


def test_a_summary_stands_in_for_the_source_and_is_refused_for_other_preprocessing(mine_on_photos, train, capsys):
    mixttt("summarise", *mine_on_photos, "--data.source", train, "--out=source.summary")
    mixttt("test", "-c", "align", *mine_on_photos, "--data.source", train, "--out=with_images")
    flags = ["test", "-c", "align", *mine_on_photos, "--data.summary=source.summary"]
    mixttt(*flags, "--out", RUN)
    assert confidences(RUN) == pytest.approx(confidences(Path("with_images")), abs=1e-4)
    assert "summary" in refusal(capsys, *flags, "--model.mean=0.5")
    assert "no summary" in refusal(capsys, "summarise", *mine_on_photos, "--data.source", train, "--out=weights.pth")


@pytest.mark.parametrize("place", [1, "logits"])
def test_a_head_is_added_to_a_model_that_gives_a_tuple_or_a_dictionary(mine, place):
    model, images = mine.Pair(4).eval(), pictures(4, dtype=torch.float32)
    if place == "logits":
        model.register_forward_hook(lambda _, inputs, pair: {"features": pair[0], "logits": pair[1]})
    network = add_head(model, "rotation", images, steps=1)
    torch.testing.assert_close(network(images), model(images)[place])
    assert network.heads["rotation"](network.encoder(images)).shape == (4, 4)


def test_no_head_is_added_to_a_model_that_reads_its_last_layers_attributes(mine):
    with pytest.raises(ValueError, match="cannot be cut"):
        add_head(mine.Net(4), "rotation", pictures(4, dtype=torch.float32))

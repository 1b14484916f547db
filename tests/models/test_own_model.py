"""A user's own model, from the command line."""

import shutil
from pathlib import Path

import pytest
import torch
from helpers import CLASSES, mixttt, predictions, refusal
from safetensors.torch import save_file
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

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
    assert "named by the folders of --data.source" in capsys.readouterr().out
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
    mixttt("test", "-c", "norm", *flags, "--data.batch_size=5", "--out", RUN)
    batches = mine.Photos(photos).test_dataloader()
    expected = torch.cat([lit.train()(images)["logits"] for images, _ in batches]).softmax(1).amax(1)
    assert confidences(RUN) == pytest.approx(expected.tolist(), abs=1e-4)
    assert predictions(RUN)[0]["label_name"] == "blue"
    if hidden:
        assert "--model.mean" in refusal(capsys, "test", "-c", "memo", *flags)

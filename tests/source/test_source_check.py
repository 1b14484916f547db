"""A model is run on its source images first, and refused with advice that works."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch
from digit_models import MEAN, NORMALISE, STD, Net, normalising, pixels, trained, write_folders
from helpers import mixttt, predictions, refusal
from lightning import Trainer
from torch import nn
from torch.utils.data import DataLoader, StackDataset, TensorDataset
from torchvision.transforms import Normalize

from mixttt_pl import AdaptiveClassifier, adapt, add_head, summarise

QUICK = ["--trainer.accelerator=cpu", "--trainer.logger=false", "--health=false"]
NORMALISED = [f"--model.mean={MEAN}", f"--model.std={STD}"]


def advised(message):
    return shlex.split(re.search(r"With (--.*?) the (error|distance) is", message)[1])


def wrong_names(*flags):
    mixttt("predict", *flags, *QUICK, "--out=run")
    rows = predictions(Path("run"))
    return sum(row["prediction_name"] != Path(row["path"]).parent.name for row in rows) / len(rows)


@pytest.mark.parametrize("names", [("size2", "size5", "size10"), ("ant", "Bee", "cat"), ("rock", "paper", "it's")])
def test_classes_in_another_order(capsys, module, tmp_path, names):
    write_folders(tmp_path / "train", True, 100, names)
    flags = [*module(feed="none", outputs=3), "--data.source=train", "--data.images=train"]
    message = refusal(capsys, "predict", *flags, *QUICK)
    assert "in another order" in message and wrong_names(*flags, *advised(message)) <= 0.05
    assert re.search(r"^Checked on \d+ source images: \d% error", capsys.readouterr().out, re.MULTILINE)


@pytest.mark.parametrize(
    ("training", "flag"),
    [
        ({}, f"--model.mean={MEAN}"),
        ({"norm": "none"}, "--model.mean"),
        ({"feed": "unusual"}, "--model.mean"),
        ({"feed": "bgr"}, "--model.bgr=true"),
    ],
)
def test_a_module_that_was_fed_in_another_way(capsys, module, source, unseen, training, flag):
    flags = [*module(**training), "--data.source", source, "--data.images", unseen]
    advice = advised(refusal(capsys, "predict", *flags, *QUICK))
    assert flag.replace(" ", "") in "=".join(advice) and wrong_names(*flags, *advice) < 0.15


def test_a_wrong_size_and_two_faults_at_once(capsys, module, source, unseen, tmp_path):
    flags = [*module(feed="none"), "--data.source", source, "--data.images", unseen, "--model.image_size=8"]
    assert advised(refusal(capsys, "test", *flags, *QUICK)) == ["--model.image_size", "16"]
    write_folders(tmp_path / "train", True, 150, "jihgfedcba")
    flags = [*module(), "--data.source=train", "--data.images=train"]
    assert wrong_names(*flags, *advised(refusal(capsys, "predict", *flags, *QUICK))) < 0.1


def test_every_command_checks_even_without_labels_and_one_flag_overrides(capsys, module, source, unseen):
    Path("flat").mkdir()
    for file in source.glob("*/*.png"):
        shutil.copy(file, "flat")
    flags = [*module(), "--data.source=flat", "--data.images", unseen]
    for command in (["test", *QUICK], ["validate", *QUICK], ["tune", "-c", "tent"], ["summarise"]):
        message = refusal(capsys, *command, *flags, f"--out=out/{command[0]}")
        assert "first BatchNorm" in message and "--check false" in message and not list(Path().glob("out/*/*.json"))
    assert advised(message)[1] == "[0.485,0.456,0.406]"
    assert wrong_names(*flags, "--check=false") > 0.3


def test_a_data_modules_training_images_are_checked(capsys, module, source, unseen):
    data = ["--datamodule=digit_models.FoldersWithSource", "--datamodule.root", unseen, "--datamodule.source", source]
    assert "Normalize([0.485" in refusal(capsys, "test", *module(), *data, *QUICK)


def test_a_source_of_one_class(capsys, module, source, unseen):
    shutil.copytree(source / "3", "one/3")
    flags = [*module(feed="none"), "--data.source=one", "--data.images", unseen]
    assert "only '3' of its 10 classes" in refusal(capsys, "test", "-c", "align", *flags, *QUICK)


@pytest.mark.parametrize("classes", [[3], [3, 8]])
@pytest.mark.parametrize("labelled", [False, True])
def test_a_source_of_few_classes_in_python(classes, labelled):
    images, labels = pixels(True, 600)
    rows = torch.isin(labels, torch.tensor(classes))
    with pytest.raises(ValueError, match="Give a source with every class"):
        adapt(normalising(), source=TensorDataset(images[rows], labels[rows]) if labelled else images[rows])


def test_a_dataset_of_dictionaries_is_a_source_as_one_of_tuples_is(capsys):
    images, labels = pixels(True)
    model, said = nn.Sequential(NORMALISE, trained()), []
    for dataset in (TensorDataset(images, labels), StackDataset(image=images, label=labels)):
        said.append((summarise(model, dataset).digest(), capsys.readouterr().err))
    assert said[0] == said[1] and "% error" in said[0][1]
    with pytest.raises(TypeError, match="under one of image, "):
        summarise(model, StackDataset(scan=images))


def test_every_python_entry_point_checks(source, capsys):
    images, labels = pixels(True)
    trainer = Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    calls = [
        lambda **more: adapt(trained(), source=images, **more),
        lambda **more: adapt(trained(), "align", source=source, **more)(images[:8]),
        lambda **more: summarise(trained(), DataLoader(TensorDataset(images, labels), 50), **more),
        lambda **more: add_head(trained(), "rotation", images, steps=1, **more),
        lambda **more: add_head(trained(), "rotation", DataLoader(images, 50), steps=1, **more),
        lambda **more: trainer.predict(
            AdaptiveClassifier(trained(), "tent", source=images, **more), DataLoader(images, 200)
        ),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=r"Normalize\(\[0.485, 0.456, 0.406\].* in front of.*check=False"):
            call()
        call(check=False)
    with pytest.raises(ValueError, match=r"Normalize\(\[0.485.* in place of the present"):
        adapt(nn.Sequential(Normalize([0.0], [0.05]), trained()), source=images)
    capsys.readouterr()
    adapt(normalising(), source=images)
    assert re.fullmatch(r"Checked on 200 source images: 10 of 10 classes predicted, .*\.\n", capsys.readouterr().err)


def test_the_order_of_the_classes_matters_only_where_labels_are_scored():
    images, labels = pixels(True)
    source = TensorDataset(images, 9 - labels)
    assert adapt(normalising(), "tent", source=source)(images[:32]).argmax(1).eq(labels[:32]).float().mean() > 0.9
    with pytest.raises(ValueError, match="numbered in the order '9', '8'"):
        classifier = AdaptiveClassifier(normalising(), "tent", source=source)
        Trainer(accelerator="cpu", logger=False, enable_progress_bar=False).test(classifier, DataLoader(source, 50))


def test_weights_that_only_guess_are_refused():
    with pytest.raises(ValueError, match="no better than guessing"):
        adapt(Net("none").eval(), "source", source=TensorDataset(*pixels(True)))


@pytest.mark.parametrize(
    "training", [{"steps": 3}, {"steps": 5, "norm": "none"}, {"noise": 0.85}, {"steps": 6, "feed": "unusual"}]
)
def test_a_weak_model_passes(training, capsys):
    model = (
        nn.Sequential(Normalize([0.8], [0.1]), trained(**training)) if "feed" in training else normalising(**training)
    )
    images, labels = pixels(True)
    adapt(model, "source", source=TensorDataset(images, labels))
    assert 25 < int(re.search(r"(\d+)% error", capsys.readouterr().err)[1]) < 85
    adapt(model, "source", source=images)


def test_uneven_classes_other_folders_and_frozen_statistics_pass(source, capsys):
    images, labels = pixels(True, 1000)
    uneven = (labels == 0) | (torch.arange(1000) % 30 == 0)
    adapt(normalising(), "source", source=images[uneven])
    adapt(normalising(), "source", source=TensorDataset(images, torch.arange(1000) % 2))  # Cameras, not classes.
    frozen = normalising()
    norm = frozen[1].body[1]
    norm.running_var *= 9  # It computes the same, with statistics that are not these images'.
    norm.weight.data *= 3
    for given in (images, TensorDataset(images, labels)):
        adapt(frozen, "source", source=given)
    assert capsys.readouterr().err.count("Checked on") == 4


def test_foreign_weights_are_not_validated_on_their_training_images(capsys, module, source, unseen):
    flags = [*module(feed="none"), "--data.source", source]
    for more in (["validate"], ["validate", "--data.images", source], ["tune", "-c", "tent"]):
        assert "would score its training images" in refusal(capsys, *more, *flags)
    mixttt("validate", *flags, "--data.images", unseen, *QUICK, "--out=run")
    assert {Path(row["path"]) for row in predictions(Path("run"))} == set(unseen.glob("*/*.png"))


def test_a_subset_of_the_classes_is_checked_on_its_own_images(capsys, module, source, tmp_path):
    write_folders(tmp_path / "few", False, 64, "012")
    flags = [*module(feed="none"), "--data.source", source, "--data.images=few", "--data.class_subset=true"]
    assert wrong_names(*flags) < 0.1
    assert int(re.search(r"Checked on (\d+) source images: \d% error", capsys.readouterr().out)[1]) < 50


def test_a_loader_with_an_unknown_normalisation_is_checked_as_it_is():
    images, labels = pixels(True)
    loader = DataLoader(TensorDataset(NORMALISE(images), 9 - labels), 50)
    trainer = Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    with pytest.raises(ValueError, match="in another order"):
        trainer.test(AdaptiveClassifier(trained(), "tent", source=loader), loader)


def test_a_folder_is_checked_when_only_the_first_call_tells_its_size(source):
    with pytest.raises(ValueError, match="does not fit its source images"):
        adapt(trained(), "tent", source=source)(pixels(False, 16)[0])

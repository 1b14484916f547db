"""Other people's data modules, loaders and source folders."""

from types import SimpleNamespace

import pytest
import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader, IterableDataset, Subset, SubsetRandomSampler, TensorDataset, random_split
from torchvision import transforms
from torchvision.datasets import ImageFolder

from mixttt_pl.common.tensors import as_floats
from mixttt_pl.data.loaders.batches import labelled_source
from mixttt_pl.data.loaders.datamodule import ModuleData
from mixttt_pl.data.options import ShiftOptions
from mixttt_pl.data.preprocessing import Preprocessing
from mixttt_pl.data.streams import ShiftData
from mixttt_pl.source.given import folder_source

MEAN, STD, CLASSES = [0.5, 0.4, 0.3], [0.2, 0.25, 0.3], ["blue", "green", "red"]
NORMALISE = transforms.Compose([transforms.ToTensor(), transforms.Normalize(MEAN, STD)])
RANDOM = torch.randn(10, 1, 6, 8, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(10) % 3


def module(**loaders):
    hooks = {f"{stage}_dataloader": lambda _, loader=loader: loader for stage, loader in loaders.items()}
    return type("Photos", (LightningDataModule,), hooks)()


def pixels(images):
    return torch.stack([images[index][0] for index in range(len(images))])


def as_the_model_sees(data, shift):
    mean, std = (torch.tensor(values)[:, None, None] for values in (data.mean, data.std))
    return (as_floats(pixels(shift.images)) - mean) / std


def test_the_normalisation_is_found_and_undone_exactly(photos, train):
    test, plain = ImageFolder(photos, NORMALISE), ImageFolder(photos, transforms.PILToTensor())
    source = DataLoader(Subset(ImageFolder(train, NORMALISE), range(42)), 4)
    data = ModuleData(module(test=DataLoader(test, 4), train=source), ShiftOptions(), "test")
    assert (data.mean, data.std, data.shape, data.classes, data.options.batch_size) == (
        MEAN,
        STD,
        (3, 12, 12),
        CLASSES,
        4,
    )
    (shift,) = data.shifts(CLASSES, 0, True)
    assert torch.equal(pixels(shift.images), pixels(plain)) and shift.images.labels.tolist() == test.targets
    assert sorted(shift.indices.tolist()) == list(range(15)) != shift.indices.tolist()
    partners = data.partners(12, 0)
    assert partners.shape == (12, 3, 12, 12) and set(partners.float().mean((2, 3)).argmax(1).tolist()) == {0, 1, 2}


def test_without_a_normalisation_the_model_still_sees_the_loaders_values():
    loader = DataLoader(TensorDataset(RANDOM, LABELS), 4)
    data = ModuleData(module(test=loader, train=loader), ShiftOptions(), "predict")
    (shift,) = data.shifts(CLASSES, 0, True)
    assert pixels(shift.images).min() >= 0 and pixels(shift.images).max() <= 1 + 1e-6
    torch.testing.assert_close(as_the_model_sees(data, shift), RANDOM)
    with pytest.raises(ValueError, match=r"--model\.mean and --model\.std"):
        data.partners(4, 0)
    with pytest.raises(ValueError, match=r"not \[0, 1\]"):
        ModuleData(module(test=loader), ShiftOptions(), "test", [0.5], [0.5])
    stated = ModuleData(module(test=loader), ShiftOptions(), "test", [0.5], [0.1])
    stated.require_pixels("memo")
    torch.testing.assert_close(as_the_model_sees(stated, stated.shifts(CLASSES, 0, True)[0]), RANDOM)


class Dictionaries(IterableDataset):
    def __iter__(self):
        return ({"pixel_values": image.sigmoid(), "label": label} for image, label in zip(RANDOM, LABELS, strict=True))


def test_several_loaders_are_domains_and_a_shuffling_one_gives_the_same_images_each_time():
    loaders = {
        "day": DataLoader(TensorDataset(RANDOM.sigmoid(), LABELS), 4, True),
        "night": DataLoader(Dictionaries(), 3),
    }
    first, second = (
        ModuleData(module(test=loaders), ShiftOptions(), "test").shifts(CLASSES, 0, True) for _ in range(2)
    )
    assert [(s.name, s.images.digest()) for s in first] == [(s.name, s.images.digest()) for s in second]
    (night,) = ModuleData(module(test=loaders), ShiftOptions(shifts="night", limit=4), "test").shifts(CLASSES, 0, True)
    assert night.images.labels[night.indices].tolist() == [0, 1, 2, 0]
    torch.testing.assert_close(pixels(night.images)[:4], RANDOM.sigmoid()[:4])


def test_batch_hooks_are_applied():
    photos = module(test=DataLoader(TensorDataset(RANDOM, LABELS), 4))
    photos.on_after_batch_transfer = lambda batch, _: batch if photos.trainer.training else (batch[0] * 2, batch[1])
    data = ModuleData(photos, ShiftOptions(), "test")
    torch.testing.assert_close(as_the_model_sees(data, data.shifts(CLASSES, 0, True)[0]), RANDOM * 2)


def test_tuning_never_gets_the_test_loader_and_testing_needs_labels():
    unlabelled = module(test=DataLoader(RANDOM, 4))
    with pytest.raises(ValueError, match="has no val_dataloader"):
        ModuleData(unlabelled, ShiftOptions(), "validate")
    with pytest.raises(ValueError, match="class number from 0 to 2"):
        ModuleData(unlabelled, ShiftOptions(), "test").shifts(CLASSES, 0, True)


@pytest.mark.parametrize("stage", ["validate", "test"])
def test_a_random_split_never_puts_a_scored_image_among_the_source_images(stage):
    class Split(LightningDataModule):
        def prepare_data(self):
            torch.rand(3)

        def setup(self, stage):
            shades = torch.arange(40, dtype=torch.uint8)[:, None, None, None].expand(40, 3, 8, 8)
            self.training, self.scored = random_split(TensorDataset(shades, torch.arange(40) % 3), [20, 20])

        def train_dataloader(self):
            return DataLoader(self.training, 8)

        def val_dataloader(self):
            return DataLoader(self.scored, 8)

        test_dataloader = val_dataloader

    data = ModuleData(Split(), ShiftOptions(), stage)
    both = torch.cat([pixels(data.shifts(CLASSES, 0, True)[0].images), data.partners(40, 0)])
    assert sorted(both[:, 0, 0, 0].tolist()) == list(range(40))


def test_a_mixed_batch_of_bytes_and_floats_is_on_one_scale():
    options = ShiftOptions(shifts=["clean", "contrast"], stream="mixed", batch_size=20)
    data = ModuleData(module(test=DataLoader(TensorDataset(RANDOM.sigmoid(), LABELS), 4)), options, "test")
    stream = ShiftData(data.shifts(CLASSES, 0, True), options, 0, False, True)
    stream.trainer = SimpleNamespace(global_rank=0, world_size=1)
    (batch,) = stream.loader()
    assert batch["images"].mean().item() == pytest.approx(RANDOM.sigmoid().mean().item(), abs=0.01)


def test_a_source_may_be_a_folder_or_a_loader(train):
    assert pixels(folder_source(train, Preprocessing(6, 10, channels=1), 5, 0)).shape == (5, 1, 6, 10)
    loader = DataLoader(ImageFolder(train, NORMALISE), 2, sampler=SubsetRandomSampler([3, 20, 40]))
    expected = pixels(Subset(ImageFolder(train, transforms.PILToTensor()), [3, 20, 40]))
    assert torch.equal(labelled_source(loader, 100, 0).tensors[0], expected)
    with pytest.raises(ValueError, match=r"must lie in \[0, 1\]"):
        labelled_source(DataLoader(RANDOM, 4), 100, 0)

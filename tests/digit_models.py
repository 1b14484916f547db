"""Small classifiers of scikit-learn's digits, as users write them. `--module` and `--datamodule` can name them."""

from functools import cache

import lightning
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

from mixttt_pl.data.builtin.digits import digits

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
NORMALISE = transforms.Normalize(MEAN, STD)


@cache
def tinted(train):
    """Uint8 digits in orange, so that the order of the channels matters, and their labels."""
    images = digits(train)
    pixels = torch.from_numpy(images.pixels).permute(0, 3, 1, 2) * torch.tensor([1, 0.7, 0.1])[:, None, None]
    return pixels.byte().contiguous(), torch.from_numpy(images.labels)


def pixels(train, count=200):
    images, labels = tinted(train)
    return images[:count] / 255, labels[:count]


def write_folders(root, train, count, names="0123456789"):
    for number, (image, label) in enumerate(zip(*(part[:count] for part in tinted(train)), strict=True)):
        if label < len(names):
            (root / names[label]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image.permute(1, 2, 0).numpy()).save(root / names[label] / f"{number}.png")
    return root


class Net(nn.Module):
    def __init__(self, norm="batch", outputs=10):
        super().__init__()
        layer = nn.BatchNorm2d if norm == "batch" else nn.Identity
        self.body = nn.Sequential(
            *(nn.Conv2d(3, 8, 3, 2, 1), layer(8), nn.ReLU(), nn.Conv2d(8, 16, 3, 2, 1), layer(16), nn.ReLU()),
            *(nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(256, outputs)),
        )

    def forward(self, images):
        return self.body(images)


class Dividing(Net):
    def forward(self, images):
        return self.body(NORMALISE(images / 255))


class Hooked(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.body = Net().body

    def on_after_batch_transfer(self, batch, dataloader_idx):
        images, labels = batch
        return (images - torch.tensor(MEAN)[:, None, None]) / torch.tensor(STD)[:, None, None], labels

    def forward(self, images):
        return self.body(images)


class Squashing(Net):
    def __init__(self, ending, outputs=10):
        super().__init__(outputs=outputs)
        self.ending = ending

    def forward(self, images):
        logits = self.body(images)
        if self.ending == "pair":
            return logits.softmax(1), logits
        if self.ending == "written out":
            return 1 / (1 + (-logits).exp())
        return logits.softmax(1) if self.ending == "softmax" else logits.sigmoid()


class Folders(lightning.LightningDataModule):
    def __init__(self, root, source=None):
        super().__init__()
        self.root, self.source = root, source
        self.mean, self.std = MEAN, STD  # Never applied.

    def test_dataloader(self):
        return DataLoader(ImageFolder(self.root, transforms.ToTensor()), 16)


class FoldersWithSource(Folders):
    def train_dataloader(self):
        return DataLoader(ImageFolder(self.source, transforms.ToTensor()), 16, shuffle=True)


FEEDS = {
    "imagenet": NORMALISE,
    "none": lambda images: images,
    "unusual": lambda images: (images - 0.8) / 0.1,
    "bgr": lambda images: images.flip(1),
}


@cache
def weights(feed="imagenet", norm="batch", outputs=10, steps=80, noise=0.0):
    """Of a Net. With one output it tells odd digits from even ones. `noise` is the share of wrong labels."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model, (images, labels) = Net(norm, outputs), pixels(True, 1000)
        labels = torch.where(torch.rand(1000) < noise, torch.randint(10, (1000,)), labels)
        images, labels = (images, labels % 2) if outputs == 1 else (images[labels < outputs], labels[labels < outputs])
        optimiser = torch.optim.Adam(model.parameters(), 0.01)
        for rows in torch.randint(len(labels), (steps, 32)):
            logits = model(FEEDS[feed](images[rows]))
            logits = torch.cat([torch.zeros_like(logits), logits], 1) if outputs == 1 else logits
            optimiser.zero_grad()
            nn.functional.cross_entropy(logits, labels[rows]).backward()
            optimiser.step()
    return model.state_dict()


def trained(model=None, **training):
    model = model or Net(training.get("norm", "batch"), training.get("outputs", 10))
    model.load_state_dict(weights(**training))
    return model.eval()


def normalising(**training):
    return nn.Sequential(NORMALISE, trained(**training))


def loader(images, labels, size=50):
    return DataLoader(TensorDataset(images, labels), size)

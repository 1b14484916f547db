import sys
from pathlib import Path

import pytest

USER_FILE = """
import lightning
import torch
from torch import nn
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2
from my_layers import activation

class Net(nn.Module):
    def __init__(self, width, outputs=3, channels=3):
        super().__init__()
        self.conv, self.norm, self.fc = nn.Conv2d(channels, width, 3), nn.BatchNorm2d(width), nn.Linear(width, outputs)

    def forward(self, x):
        logits = self.fc(activation(self.norm(self.conv(x))).mean((2, 3)))
        return logits[:, 0] if self.fc.out_features == 1 else logits

class Lit(lightning.LightningModule):
    def __init__(self, width, lr=0.1):
        super().__init__()
        self.save_hyperparameters()
        self.model = Net(width)

    def forward(self, x):
        return {"logits": self.model(x)}

class Pair(Net):
    def forward(self, x):
        features = self.conv(x).mean((2, 3))
        return features, self.fc(features).squeeze()

class Segmenter(Net):
    def forward(self, x):
        return self.fc(self.norm(self.conv(x)).movedim(1, 3)).movedim(3, 1)

class Photos(lightning.LightningDataModule):
    def __init__(self, root, hidden=False):
        super().__init__()
        normalise = v2.Lambda(lambda x: (x - 0.4) / 0.2) if hidden else v2.Normalize([0.4] * 3, [0.2] * 3)
        self.images = ImageFolder(root, v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True), normalise]))

    def test_dataloader(self):
        return torch.utils.data.DataLoader(self.images, 5)

    train_dataloader = test_dataloader
"""


@pytest.fixture
def mine(tmp_path, monkeypatch):
    """A user's classes, in the working folder."""
    Path("my_nets.py").write_text(USER_FILE)
    Path("my_layers.py").write_text("def activation(x):\n    return x.relu()\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("my_nets")
    del sys.modules["my_nets"], sys.modules["my_layers"]

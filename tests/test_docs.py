"""The manual's commands and snippets, on tiny models with random weights in place of pretrained ones."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import shapes
import timm
import torch
from helpers import CLASSES, mixttt, pictures, predictions, results
from torchvision.transforms.v2.functional import to_pil_image

import mixttt_pl

ROOT = Path(__file__).parents[1]
SET_UP = ["make install", "source .venv/bin/activate"]
TINY = {
    "hf/google/siglip-base-patch16-224": "folder",
    "224": "16",
    "[128, 160]": "[24, 32]",
    "--data.limit 50": "--data.limit 2",
}
MY_MODELS = """
import shapes
from torch import nn

def UNet():
    return nn.Sequential(shapes.body(), nn.Conv2d(8, 3, 1))
"""


def blocks(page, language):
    text = (ROOT / page).read_text()
    for large, small in TINY.items():
        text = text.replace(large, small)
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def run_commands(page):
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        if line not in SET_UP:
            program, *words = shlex.split(line)
            assert program == "mixttt"
            mixttt(*words, *(["--trainer.max_epochs=1"] if words[0] == "fit" else []))


def run_snippets(page, **given):
    """The shape of each one's `logits`."""
    found = []
    for code in blocks(page, "python"):
        exec(code, names := dict(given))
        found.append(names["logits"].shape)
    return found


def shift_names(run):
    return [shift["name"] for shift in results(Path("runs", run))["shifts"]]


@pytest.fixture
def downloads(train, photos, monkeypatch):
    """Lays out the quick start's files. Gives the names of the pretrained models that are asked for from then on."""
    create, asked = timm.create_model, []

    def small(name, pretrained=False, **rest):
        if pretrained:
            asked.append(name)
        return create("test_resnet", **rest)

    monkeypatch.setattr(timm, "create_model", small)
    torch.save(small("resnet18", num_classes=3).state_dict(), "weights.pth")
    shutil.copytree(train, "train_photos")
    shutil.copytree(photos / "red", "new_photos")
    for domain in ("night", "rain"):
        shutil.copytree(photos, Path("domains", domain))
    Path("model.yaml").write_text(blocks("docs/quickstart.md", "yaml")[0])
    return asked


@pytest.mark.slow
def test_the_readme(downloads):
    run_commands("README.md")
    assert not downloads
    assert shift_names("mixttt") == ["fog"] and shift_names("auto") == ["night", "rain"]
    images = shapes.scenes(16)[0]
    given = {"model": shapes.tagger(), "training_images": images, "images": images[:2]}
    assert run_snippets("README.md", mixttt_pl=mixttt_pl, **given) == [(2, 2)]


@pytest.mark.slow
def test_the_quick_start(downloads):
    run_commands("docs/quickstart.md")
    assert len(downloads) == 1
    assert [len(predictions(Path("runs", run))) for run in ("new", "summary", "mixttt")] == [5, 5, 4]
    assert predictions(Path("runs/summary"))[0]["prediction_name"] in CLASSES
    assert shift_names("auto") == ["night", "rain"]
    assert "tent" in Path("runs/report/report.html").read_text()
    assert run_snippets("docs/quickstart.md") == [(5, 3), (4, 2)]


@pytest.mark.slow
def test_the_segmentation_page(downloads, monkeypatch):
    page, source, (images, masks) = "docs/segmentation.md", shapes.scenes(24)[0], shapes.scenes(12, seed=1)
    for folder, tensors in {"day": source, "dusk": shapes.hazy(images), "dusk_masks": masks.byte()}.items():
        Path(folder).mkdir()
        for number, tensor in enumerate(tensors):
            to_pil_image(tensor).save(f"{folder}/{number}.png")
    Path("my_models.py").write_text(MY_MODELS)
    monkeypatch.delitem(sys.modules, "my_models", raising=False)
    torch.save(shapes.segmenter().state_dict(), "unet.pth")
    Path("unet.yaml").write_text(blocks(page, "yaml")[0])
    shutil.copytree("new_photos", "scans")
    Path("findings.csv").write_text(
        "file,nodule,mass,edema\n" + "".join(f"{n}.png,{n % 2},{n // 3},1\n" for n in range(5))
    )
    shutil.copytree("day", "clean_photos")
    runpy.run_path(ROOT / "tests/models/test_zero_shot.py")["saved"]("Siglip")

    run_commands(page)
    sys.modules.pop("my_models", None)
    assert results(Path("runs/dusk"))["mean"]["miou"] > 0 and results(Path("runs/scans"))["mean"]["map"] > 0
    assert len(list(Path("runs/masks/masks").rglob("*.png"))) == 12
    assert torch.export.load("unet.pt2").module()(images).shape[:2] == (12, 3)
    assert {row["prediction_name"] for row in predictions(Path("runs/pets"))} <= {"cat", "dog"}
    given = {"unet": shapes.segmenter(), "training_images": source, "images": images}
    assert run_snippets(page, mixttt_pl=mixttt_pl, **given) == [(12, 3, 12, 16)]


def test_links_lead_somewhere():
    broken = []
    for page in [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken, "\n".join(broken)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_new_objective():
    names = {"__name__": "builtins"}
    exec(blocks("docs/extending.md", "python")[0], names)
    loop, images = names["loop"], pictures(2, size=32).float()
    first, second = loop(images), loop(images)
    assert (first != loop.unadapted(images)).any() and (second != first).any()
    assert loop.export()(images).allclose(second, atol=1e-5)

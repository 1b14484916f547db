"""The manual's commands, with random weights in place of pretrained ones."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import timm
import torch
from helpers import CLASSES, mixttt, pictures, predictions, results

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.slow
def test_the_guide(train, photos, monkeypatch):
    create, asked = timm.create_model, []

    def small(name, pretrained=False, **rest):
        asked.append(pretrained)
        return create("test_resnet", **rest)

    def tiny(text):
        return text.replace("224", "16")

    monkeypatch.setattr(timm, "create_model", small)
    torch.save(small("resnet18", num_classes=3).state_dict(), "weights.pth")
    shutil.copytree(train, "train_photos")
    shutil.copytree(photos / "red", "new_photos")
    for domain in ("night", "rain"):
        shutil.copytree(photos, Path("domains", domain))
    Path("labels.csv").write_text("".join(f"{number}.png,red\n" for number in range(5)))
    Path("model.yaml").write_text(tiny(blocks("docs/guide.md", "yaml")[0]))
    for line in tiny("".join(blocks("docs/guide.md", "sh"))).replace("\\\n", "").splitlines():
        words = shlex.split(line)[1:]
        mixttt(*words, *(["--trainer.max_epochs=1"] if words[0] == "fit" else []))
    assert asked.count(True) == 1
    assert [len(predictions(Path("runs", run))) for run in ("new", "summary", "fitted", "mixttt")] == [5, 5, 5, 4]
    assert predictions(Path("runs/summary"))[0]["prediction_name"] in CLASSES
    assert [shift["name"] for shift in results(Path("runs/auto"))["shifts"]] == ["night", "rain"]
    assert "tent" in Path("runs/report/report.html").read_text()
    for code, shape in zip(blocks("docs/guide.md", "python"), [(5, 3), (4, 2)], strict=True):
        names = {}
        exec(tiny(code), names)
        assert names["logits"].shape == shape


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], (
                anchor
            )


def test_the_new_objective():
    names = {"__name__": "builtins"}
    exec(blocks("docs/extending.md", "python")[0], names)
    loop, images = names["loop"], pictures(2, size=32).float()
    first, second = loop(images), loop(images)
    assert (first != loop.unadapted(images)).any() and (second != first).any()
    assert loop.export()(images).allclose(second, atol=1e-5)

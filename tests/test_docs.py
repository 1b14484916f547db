"""The manual's commands, with random weights in place of pretrained ones."""

import re
import shlex
import shutil
from pathlib import Path

import timm
from helpers import mixttt, pictures, predictions

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_guide(train, photos, monkeypatch):
    create, asked = timm.create_model, []
    monkeypatch.setattr(
        timm, "create_model", lambda name, pretrained, **rest: asked.append(pretrained) or create(name, **rest)
    )
    shutil.copytree(train, "train_photos")
    shutil.copytree(photos, "test_photos")
    shutil.copytree(photos / "red", "new_photos")
    for line in "".join(blocks("docs/guide.md", "sh")).replace("\\\n", "").splitlines():
        words = ["16" if word == "128" else word for word in shlex.split(line)[1:]]
        mixttt(*words, *{"fit": ["--trainer.max_epochs=1"], "corrupt": ["--workers=1"]}.get(words[0], []))
    assert asked.count(True) == 1
    assert len(predictions(Path("runs/new"))) == 5 and len(predictions(Path("runs/mixttt"))) == 15
    assert "spectral_online" in Path("runs/report/report.html").read_text()
    names = {}
    exec(blocks("docs/guide.md", "python")[0].replace("64", "16"), names)
    assert names["logits"].shape == (4, 2)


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
    exec(blocks("docs/development.md", "python")[0], names)
    images = pictures(1, size=32)
    assert (names["loop"](images) != names["loop"].unadapted(images)).any()

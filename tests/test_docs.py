import re
import runpy
import shutil
from pathlib import Path

import pytest
from clips import write_clip
from labelled import FORMATS, edit
from pictures import RED, cells, save

import boxsight
from boxsight import losses, ops

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
GUIDE = sorted(ROOT.glob("docs/guide/*.md"))
EXAMPLE = re.compile(r"```python\n(.*?)```", re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, colour_weights, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(colour_weights, "yolov5n.pt")
    for name in ("photo.jpg", "photos/a.jpg"):
        save(Path(name), cells((3, 3, RED), width=640))
    write_clip("clip.mp4", [cells((3, 3, RED), width=640)] * 2)
    if "model.onnx" in page.read_text("utf-8"):
        boxsight.export("yolov5n.pt", "model.onnx", nms=True)
    edit(FORMATS["yolo"](Path("my-dataset")), "data.yaml", lambda text: text.replace("dog", "red"))
    exec("\n".join(EXAMPLE.findall(page.read_text(encoding="utf-8"))), {})
    out = capsys.readouterr().out
    assert re.search("1 red|'red': 1|'missed'", out)
    assert page.stem != "deploy" or re.match(r"red 0\.9\d* \[24\. 24\. 32\. 32\.\]\n{", out)


@pytest.mark.parametrize("page", [p for p in GUIDE if p.stem != "README"], ids=lambda p: p.name)
def test_the_guides_examples_hold(page):
    code = "\n".join(EXAMPLE.findall(page.read_text(encoding="utf-8")))
    assert "assert " in code
    exec(code, {})


def test_the_guides_figures_are_those_that_its_script_draws(tmp_path):
    runpy.run_path(ROOT / "docs/guide/figures.py")["draw_all"](tmp_path)
    shown = {name for p in GUIDE for name in re.findall(r"\(images/(.+?)\)", p.read_text("utf-8"))}
    drawn = {path.name for path in tmp_path.iterdir()}
    assert drawn == {name for name in shown if not name.startswith("trained-")}


def test_the_guide_has_every_public_name_and_no_other():
    text = "".join(page.read_text("utf-8") for page in GUIDE)
    modules = {"ops": ops, "losses": losses, "geometry": boxsight.geometry, "boxsight": boxsight}
    for module, name in re.findall(rf"\b({'|'.join(modules)})\.(?!md|jpg|losses)(\w+)", text):
        assert name in modules[module].__all__
    assert [name for name in ops.__all__ + losses.__all__ if name not in text] == []


@pytest.mark.parametrize("page", PAGES + GUIDE, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        if heading:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert heading in {re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings}


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^python3 .*pytest$", PAGES[0].read_text("utf-8"), re.MULTILINE)
    assert command in (ROOT / ".ci/run").read_text()

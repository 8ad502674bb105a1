"""Trains two models on made-up shapes for a minute each, and draws their heat maps.

`python docs/guide/trained_figures.py`
"""

import tempfile
from pathlib import Path

import torch
from figures import panels, save

import boxsight

IMAGES = Path(__file__).parent / "images"


@torch.no_grad()
def draw(family: str, dataset: boxsight.Dataset, work: str) -> None:
    run = boxsight.train(dataset, model=family, minutes=1, project=work, quiet=True)
    detector, _ = boxsight.load_torch(run.weights)
    pixels = boxsight.read_image(max(dataset["val"], key=lambda one: len(one.objects)).path)
    pixels = pixels[: len(pixels) // 32 * 32, : pixels.shape[1] // 32 * 32].copy()
    found, maps = boxsight.load(run.onnx)(pixels), detector.maps(torch.from_numpy(pixels)[None])

    def heat(logits):  # the three classes as red, green and blue
        return logits[0].sigmoid().permute(1, 2, 0).numpy()

    if family == "cornernet":
        name, shown = "corners", {"Its boxes": found.draw(hide_labels=True)}
        shown |= {
            "Top-left corners": heat(maps[0].heat),
            "Bottom-right corners": heat(maps[1].heat),
        }
    else:
        name, shown = (
            "centres",
            {"The image": pixels, "Centres, a colour to a class": heat(maps[0])},
        )
        shown |= {"Its boxes": found.draw(hide_labels=True)}
    figure, axes = panels(*shown, photo=False, height=3)
    for axis, picture in zip(axes, shown.values(), strict=True):
        axis.imshow(picture)
        axis.set(xticks=[], yticks=[])
    save(figure, IMAGES / f"trained-{name}.jpg")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        shapes = boxsight.write_demo(Path(work, "shapes"))
        for family in ("cornernet", "centernet"):
            draw(family, shapes, work)

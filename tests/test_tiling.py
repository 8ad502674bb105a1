import subprocess
import sys
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from pictures import BLUE, RED, cells, save

import boxsight
from boxsight import ImageError, Objects
from boxsight.card import ResizeRule
from boxsight.data.findings import Findings
from boxsight.data.image_cache import ImageCache
from boxsight.data.views import training_views
from boxsight.geometry.tiles import tile_windows
from boxsight.inference import tiling
from boxsight.inference.options import Rules

RULE = ResizeRule("pad", (100, 100))
RULES = Rules(RULE, 0.25, 0.45, 1000, None, False, True, tile=100)
PAINTED = [(column, row, RED) for column in (0, 16, 19, 22, 41) for row in (0, 19, 25)]
LARGE = cells(*PAINTED, (30, 16, BLUE), height=208, width=336)
TILED = {"imgsz": 160, "tile": 160}  # so that every tile starts at a cell's edge


def write_dataset(folder, painted, columns=42, rows=26):
    save(folder / "images/0.png", cells(*painted, height=8 * rows, width=8 * columns))
    (folder / "labels").mkdir()
    size = f"{1 / columns} {1 / rows}"
    lines = [f"{n} {(x + 0.5) / columns} {(y + 0.5) / rows} {size}" for x, y, n in painted]
    (folder / "labels/0.txt").write_text("\n".join(lines))
    return folder


@pytest.mark.parametrize("seed", range(20))
def test_tiles_cover_the_image_and_overlap(seed):
    width, height, tile = np.random.default_rng(seed).integers((1, 1, 64), (900, 900, 300)).tolist()
    windows, covered = tile_windows(width, height, tile), np.zeros((height, width), bool)
    for left, top, right, bottom in windows:
        covered[top:bottom, left:right] = True
    assert covered.all() and len(np.unique(windows, axis=0)) == len(windows)
    assert (windows[:, 2:] - windows[:, :2] == np.minimum(tile, (width, height))).all()
    assert (np.diff(np.unique(windows[:, 0])) <= np.ceil(0.8 * tile)).all()


def painted_boxes(seed):
    """Boxes up to twice a tile's side, which may touch. Each has a grey level of its own."""
    random, pixels, boxes = np.random.default_rng(seed), np.zeros((420, 530, 3), np.uint8), []
    for largest in [200] * 4 + [60] * 30 + [15] * 60:
        left, top = random.integers((520, 410)).tolist()
        right, bottom = np.minimum(random.integers(5, largest, 2) + np.r_[left, top], (530, 420))
        if not pixels[top:bottom, left:right].any():
            boxes.append([left, top, right, bottom])
            pixels[top:bottom, left:right] = len(boxes)
    return pixels, boxes


def see_levels(overview):
    """Finds exactly what a view shows. In the whole image, only what is over `overview` across."""

    def look(pixels, rules, alike):
        boxes = []
        for level in np.unique(pixels[pixels > 0]):
            rows, columns = np.nonzero(pixels[..., 0] == level)
            if alike > 1 or min(np.ptp(rows), np.ptp(columns)) > overview:
                boxes.append([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
        boxes = np.reshape(boxes, (-1, 4))
        centres = np.c_[(boxes[:, :2] + boxes[:, 2:]) / 2, np.ones(len(boxes))][:, None]
        return Objects(boxes, [0] * len(boxes), [0.9] * len(boxes), centres)

    return look


@pytest.mark.parametrize(("seed", "overview"), list(product(range(6), [0, 40, 1000])))
def test_an_object_on_a_seam_comes_out_once_and_whole(seed, overview):
    pixels, boxes = painted_boxes(seed)
    found = tiling.detect_in_tiles(pixels, RULES, see_levels(overview), workers=2)
    assert sorted(found.boxes.tolist()) == sorted(boxes)
    inside = (
        found.keypoints[:, 0, :2] - found.boxes[:, :2],
        found.boxes[:, 2:] - found.keypoints[:, 0, :2],
    )
    assert np.min(inside) > 0


def test_a_program_can_end_in_the_middle_of_a_tiled_stream(colour_weights):
    script = (
        "import boxsight, numpy, sys;"
        "images = [numpy.zeros((n, n, 3), 'u1') for n in (90, 3000, 3000)];"
        "stream = boxsight.load(sys.argv[1]).stream(images, imgsz=80, tile=80); next(stream)"
    )
    subprocess.run([sys.executable, "-c", script, colour_weights], check=True, timeout=60)


def test_too_many_tiles_are_refused(monkeypatch):
    monkeypatch.setattr(tiling, "MOST_TILES", 10)
    with pytest.raises(ImageError, match="35 tiles of 100"):
        tiling.detect_in_tiles(painted_boxes(0)[0], RULES, see_levels(0), workers=1)


def test_tiles_find_what_the_whole_image_loses(colour_model):
    assert len(colour_model(LARGE, imgsz=160)) == 0
    wanted = sorted([8 * x, 8 * y, 8 * x + 8, 8 * y + 8] for x, y, _ in [*PAINTED, (30, 16, BLUE)])
    streamed = colour_model.stream([LARGE, cells(height=8, width=80)], **TILED)
    for found in colour_model(LARGE, **TILED), next(streamed):
        assert sorted(found.boxes.tolist()) == wanted and (found.width, found.height) == (336, 208)
    assert len(next(streamed)) == 0
    assert colour_model(LARGE, classes="blue", **TILED).names.tolist() == ["blue"]
    assert len(colour_model(LARGE, max_det=4, **TILED)) == 4


def test_lines_are_drawn_at_a_tiles_scale(colour_model):
    found = colour_model(cells((2, 2, RED), height=160, width=4000), **TILED)
    np.testing.assert_array_equal(found.draw(), found.draw(line_thickness=2))
    assert len(found) == 1


def test_the_usual_limit_is_for_each_tile(colour_model):
    crowd = cells(*product(range(0, 82, 2), range(0, 82, 2), [RED]), height=656, width=656)
    assert len(colour_model(crowd, **TILED)) == 41 * 41


def test_val_scores_whole_images_and_the_card_keeps_the_tile(cli, colour_weights, tmp_path):
    data, file = write_dataset(tmp_path / "large", PAINTED), tmp_path / "a.onnx"
    flags = "--img", 160, "--tile", 160
    status, out, _ = cli("val", data, "--model", colour_weights, "--project", tmp_path, *flags)
    assert status == 0 and "AP 1.000" in out
    assert cli("export", colour_weights, "--output", file, *flags)[0] == 0
    assert boxsight.evaluate(file, data).ap == 1 > boxsight.evaluate(file, data, tile=0).ap


def test_training_sees_tiles_whose_boxes_fit_their_pixels(tmp_path):
    save(tmp_path / "images/0.png", LARGE)
    rows = [f"0 {(x + 0.5) / 42} {(y + 0.5) / 26} {1 / 42} {1 / 26}" for x, y, _ in PAINTED[:4]]
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/0.txt").write_text("\n".join([*rows, "1 0.8 0.8 0.1 0.1"]))
    (split,) = boxsight.read_dataset(tmp_path).splits.values()
    views = training_views(split, 80)
    assert (
        views.windows[-1].tolist() == [0, 0, 336, 208]
        and len(views.closest) == len(views.split) - 1
    )
    assert views.split[-1].objects.crowd.tolist() == [True] * 4 + [False]
    with_objects = sum(not sample.objects.crowd.all() for sample in views.split)
    assert len(views.split) == min(2 * with_objects, 16)

    rule = replace(RULE, size=(80, 80))
    for budget in 0, 10**9:
        cache = ImageCache(views.split, rule, budget, False, Findings(), views.windows)
        for index, sample in enumerate(views.closest):
            for _, label, _, box in sample.objects:
                left, top, right, bottom = map(round, box)
                assert label or (cache[index][top:bottom, left:right, RED] == 255).all()
        assert cache[len(views.split) - 1].shape == (50, 80, 3)
        cache.close()


@pytest.mark.slow
def test_a_model_trained_on_tiles_detects_on_them(train, demo, cli):
    run = train(tile=200)
    model = boxsight.load(run.onnx)
    assert model.card.tile == 200 and "tile: 200" in (run.folder / "settings.yaml").read_text()
    assert boxsight.evaluate(model, demo).figures == run.evaluation.figures
    assert boxsight.train(resume=run.folder, quiet=True).ap == run.ap
    further = train(model=run.weights, backbone=None, scratch=False, tile=0)
    assert boxsight.load(further.onnx).card.tile is None


def test_val_says_when_an_image_has_more_objects_than_cocos_ap_counts(colour_model, tmp_path):
    painted = list(product(range(0, 22, 2), range(0, 20, 2), [RED]))
    evaluation = boxsight.evaluate(colour_model, write_dataset(tmp_path, painted), **TILED)
    assert evaluation.ap == pytest.approx(100 / 110, abs=0.01)
    assert "puts 10 of the 110 objects out" in evaluation.notes[-1]

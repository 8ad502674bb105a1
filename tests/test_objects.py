import dataclasses

import numpy as np
import pytest
from matplotlib.figure import Figure

from boxsight import Card, ModelError, Objects, SettingsError, Style, draw, plot_boxes
from boxsight.media.drawing import class_colour

OBJECTS = Objects(
    [[20, 40, 80, 90], [100, 0, 150, 60]],
    [1, 0],
    [0.9, 0.4],
    keypoints=[[[50, 70, 2], [30, 80, 0]], [[0, 0, 0], [0, 0, 0]]],
    class_names=("$cat$", "dog"),
)
BLACK = np.zeros((100, 160, 3), np.uint8)


@pytest.mark.parametrize("index", [slice(1, None), [1], np.array([False, True])])
def test_selection_keeps_the_columns_together(index):
    chosen = OBJECTS[index]
    assert list(chosen) == [OBJECTS[-1]] == [("$cat$", 0, pytest.approx(0.4), (100, 0, 150, 60))]
    assert chosen.keypoints.shape == (1, 2, 3)
    assert chosen.boxes.dtype == np.float32


def test_no_objects():
    for empty in (Objects([], []), OBJECTS[OBJECTS.names == "bird"], OBJECTS[[]]):
        assert empty.boxes.shape == (0, 4)
        assert repr(empty) == "Objects: no objects"
        assert not draw(BLACK, empty).any()


def test_columns_must_agree():
    with pytest.raises(ValueError, match="1 boxes but 2 labels"):
        Objects([[0, 0, 1, 1]], [0, 1])


def test_long_lists_print_short():
    assert repr(OBJECTS[[0] * 500]).endswith("and 480 more")


def test_drawing_shows_boxes_and_visible_keypoints_on_a_copy():
    drawn = draw(BLACK, OBJECTS, Style(hide_labels=True))
    assert tuple(drawn[65, 20]) == tuple(drawn[70, 50]) == class_colour(1)
    assert not drawn[80, 30].any()
    assert not drawn[25:36, 20:80].any()
    assert not BLACK.any()


def test_captions_follow_the_style_and_stay_in_the_image():
    def inked(objects, **style):
        return draw(BLACK, objects, Style(**style)).any(2).sum()

    for one in (OBJECTS[:1], OBJECTS[1:]):  # the second has no room above it
        assert inked(one, hide_labels=True) < inked(one, hide_conf=True) < inked(one)


def test_a_font_is_checked_and_used(tmp_path):
    from matplotlib import font_manager

    serif = Style(font=font_manager.findfont("DejaVu Serif"))
    assert (draw(BLACK, OBJECTS, serif) != draw(BLACK, OBJECTS)).any()
    with pytest.raises(SettingsError, match="not a TrueType font"):
        Style(font=tmp_path / "none.ttf")


def test_matplotlib_axis():
    axis = Figure().subplots()
    plot_boxes(axis, OBJECTS)
    assert axis.patches[0].get_bbox().extents.tolist() == [20, 40, 80, 90]
    assert [text.get_text() for text in axis.texts] == ["dog 0.90", "$cat$ 0.40"]
    assert not axis.texts[1].get_parse_math()


def test_cards_round_trip_and_refuse_what_they_cannot_read(colour_model):
    card = colour_model.card
    assert Card.from_json(card.to_json()) == card
    with pytest.raises(ModelError, match="newer boxsight"):
        Card.from_json(dataclasses.replace(card, format_version=99).to_json())
    with pytest.raises(ModelError, match="damaged"):
        Card.from_json(card.to_json()[:-9])

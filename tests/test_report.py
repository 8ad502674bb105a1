"""The report, driven in a real browser."""

import pytest
from labelled import FORMATS, edit

from boxsight import evaluate, save_evaluation

NAME = "</script><img src=x onerror=alert(1)>"
FOUND = [
    {"image_id": 77, "category_id": 1, "bbox": [10, 20, 40, 30], "score": 0.9},  # the cat
    {"image_id": 77, "category_id": 1, "bbox": [60, 0, 40, 40], "score": 0.3},  # a dog, as a cat
    {"image_id": 0, "category_id": 3, "bbox": [5, 8, 20, 72], "score": 0.6},  # the other dog
]


@pytest.fixture
def show(browser, tmp_path):
    """Opens the report of some predictions. The page may raise no error and fetch nothing."""
    root = FORMATS["coco"](tmp_path / "pets")
    edit(root, "*.json", lambda text: text.replace("dog", NAME))
    page, trouble = browser.new_page(offline=True), []
    for event in ("pageerror", "console", "dialog"):
        page.on(event, lambda happening: trouble.append(happening))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or trouble.append(r))

    def open_report(found):
        save_evaluation(evaluate(found, root), tmp_path / "run")
        page.goto((tmp_path / "run/report.html").as_uri())
        return page

    yield open_report
    page.close()
    assert not trouble


def matrix(page):
    return [
        row.locator("td").all_inner_texts() for row in page.locator("#confusion tbody tr").all()
    ]


def test_the_slider_moves_the_counts_the_matrix_and_the_pictures(show):
    page = show(FOUND)
    assert "taking one class for another" in page.inner_text("#verdict")
    assert page.inner_text("#counts") == "2 right · 0 wrong · 1 missed · F1 0.80"
    assert matrix(page) == [["1", "", ""], ["", "1", "1"], ["", ""]]
    page.fill("#threshold", "29")
    assert page.inner_text("#counts").startswith("2 right · 1 wrong · 1 missed")
    assert matrix(page) == [["1", "", ""], ["1", "1", ""], ["", ""]]
    assert page.locator("#gallery g.wrong").count() == 1
    page.fill("#threshold", "30")  # a score must be above the threshold
    assert page.locator("#gallery g.wrong").count() == 0
    page.click("#recommended")
    assert page.inner_text("#threshold-value") == "0.45"


def test_the_class_filter_and_the_viewer(show):
    page = show(FOUND)
    page.select_option("#class", label=NAME)
    assert page.inner_text("#counts").startswith("1 right · 0 wrong · 1 missed")
    assert page.inner_text("#classes .chosen td") == NAME
    page.click("#gallery figure")
    assert page.locator("#viewer image").is_visible()
    assert page.locator("#viewer text").all_text_contents() == [NAME]


def test_no_predictions(show):
    page = show([])
    assert page.inner_text("#counts").startswith("0 right · 0 wrong · 3 missed")
    assert "NaN" not in page.inner_text("body")

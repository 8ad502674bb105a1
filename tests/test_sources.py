from pathlib import Path

import pytest

from boxsight.media.sources import list_sources
from boxsight.naming import fold, output_stems, safe_name

FILES = [
    "set[1]/b.JPG",
    "set[1]/a.png",
    "set[1]/a.txt",
    "set[1]/._a.png",
    "set[1]/.thumbnails/c.jpg",
    "set[1]/더/照片.jpg",
    "set[1]/runs/exp/a.png",
    "set[1]/runs/exp/detections.jsonl",
    "set1/other.jpg",
]


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in map(Path, FILES):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def found(*sources):
    listing = list_sources(sources)
    assert not listing.errors
    return [Path(path).as_posix() for path in listing.items]


def test_a_folder_is_literal_sorted_and_searched_below():
    assert found("set[1]") == ["set[1]/a.png", "set[1]/b.JPG", "set[1]/더/照片.jpg"]


def test_linked_folders_are_followed_once():
    Path("set1/loop").symlink_to(".")
    Path("set1/more").symlink_to("../set[1]/더")
    assert found("set1") == ["set1/other.jpg", "set1/more/照片.jpg"]


def test_globs():
    assert found("set[1]/*.png") == ["set[1]/a.png"]
    assert found("set[1]/**/*") == found("set[1]")
    assert found("set?") == ["set1/other.jpg"]


def test_earlier_results_are_read_only_when_named():
    assert found("set[1]/runs/exp") == found("set[1]/runs/exp/*.png") == ["set[1]/runs/exp/a.png"]


def test_lists_as_people_save_them():
    text = '\ufeff# photos\r\na.png \r\n\r\n"set1/other.jpg"\r\n더\\照片.jpg\r\ngone.jpg'
    Path("set[1]/list.TXT").write_text(text, encoding="utf-8", newline="")
    expected = ["set[1]/a.png", "set1/other.jpg", "set[1]/더/照片.jpg", "set[1]/gone.jpg"]
    assert found("set[1]/list.TXT") == expected


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("gone.jpg", "gone.jpg: no such file or folder"),
        ("*.jpg", "*.jpg: nothing matches"),
        ("set[1]/a.txt", "set[1]/a.txt: no images or videos found"),
        ("me:secret@camera/1", "camera/1: no such file or folder"),
        ("rtsp:/me:secret@camera/1", "rtsp://camera/1: no such file or folder"),
    ],
)
def test_a_bad_source_is_named_and_the_others_are_kept(source, message):
    listing = list_sources([source, "set1"])
    assert [str(error) for error in listing.errors] == [message]
    assert len(listing.items) == 1


def test_output_names_never_clash():
    paths = ["a/1.jpg", "b/1.jpg", "a_1.jpg", "c/X.jpg", "c/x.jpg", "c/x.png", "a/b/1.jpg"]
    stems = output_stems(paths)
    assert len(set(map(fold, stems.values()))) == len(paths)
    assert stems["a_1.jpg"] == "a_1"


@pytest.mark.parametrize("text", ["../x", "..", "", "C:\\x", "nul", "a\0b", "x" * 999])
def test_safe_names_stay_in_their_folder(tmp_path, text):
    folder = tmp_path / safe_name(text)
    folder.mkdir()
    assert folder.resolve().parent == tmp_path.resolve()

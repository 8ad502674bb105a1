import csv
import itertools
import os
import signal
import subprocess
import sys
import time
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from clips import column_of, read_clip, scene, write_clip
from pictures import noise, save
from test_detect_command import RUN, files, lines

import boxsight
from boxsight import ImageError, SourceError, VideoWriter
from boxsight.media.video import Timeline


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def detect(cli, colour_weights):
    return lambda *flags: cli("detect", "--weights", colour_weights, "--img", 96, *flags)


def assert_alike(pixels, wanted):
    assert pixels.shape == wanted.shape and np.abs(pixels - wanted.astype(int)).mean() < 1


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *[
            (name, "libx264")
            for name in ("a.mp4", "a.mkv", "a.ts", "a.avi", "concat:동영상[1].MOV")
        ],
        ("a.avi", "mpeg4"),
        ("a.webm", "libvpx-vp9"),
    ],
)
def test_results_carry_the_frames_number_and_time(colour_model, name, codec):
    found = list(colour_model.stream(write_clip(name, 24, codec=codec), imgsz=96))
    assert [(one.source, one.frame) for one in found] == [(name, n + 1) for n in range(24)]
    assert [one.time for one in found] == pytest.approx(np.arange(24) / 20)
    assert [column_of(one) for one in found] == [*range(12)] * 2
    assert all(one.origin.content is None for one in found)  # and yet each can be drawn
    for one in found[0], found[13], found[23]:
        assert_alike(one[:1].image, scene(one.frame))


def test_images_and_videos_keep_their_order(colour_model):
    sources = [save(Path("a.png"), scene(5)), write_clip(Path("b.mp4"), 7), Path("a.png")]
    for given in sources, iter(sources):
        found = colour_model.stream(given, imgsz=96, vid_stride=3)
        pairs = [(one.frame, column_of(one)) for one in found]
        assert pairs == [(None, 4), (1, 0), (4, 3), (7, 6), (None, 4)]
    with pytest.raises(ImageError, match="stream"):
        colour_model("b.mp4")


def test_a_run_has_yolov5s_files_and_the_sources_timing(detect):
    times = [0, 40, 80, 500, 533, 2000]
    write_clip("clip.mkv", 6, times)
    status, out, errors = detect("clip.mkv", "--save-txt", "--save-crop", "--save-csv")
    assert (status, errors) == (0, []) and "6 frames in" in out
    assert files(RUN / "labels") == [f"clip_{n}.txt" for n in range(1, 7)]
    assert files(RUN / "crops") == [f"red/clip_{n}.jpg" for n in range(1, 7)]
    assert [(row["frame"], 1000 * row["time"]) for row in lines()] == list(enumerate(times, 1))
    table = list(csv.DictReader((RUN / "predictions.csv").read_text().splitlines()))
    assert [table[3][key] for key in ("Image Name", "Frame", "Time")] == ["clip.mp4", "4", "0.500"]

    saved_times, pixels = read_clip(RUN / "clip.mp4")
    assert saved_times == pytest.approx(np.divide(times, 1000))
    assert np.abs(pixels[0] - scene(1).astype(int)).mean() > 1  # it is drawn on
    with av.open(RUN / "clip.mp4") as container:
        stream = container.streams.video[0]
        assert (stream.cctx.name, stream.cctx.pix_fmt, stream.frames) == ("h264", "yuv420p", 6)


def test_a_steady_rate_is_kept_exactly_and_a_stride_keeps_the_length(detect):
    write_clip("clip.mp4", 40)
    for stride in 1, 4:
        detect("clip.mp4", "--vid-stride", stride, "--exist-ok", "--save-txt")
        capture = cv2.VideoCapture(str(RUN / "clip.mp4"))
        facts = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT)
        assert facts == (20 / stride, 40 / stride)
        assert len(files(RUN / "labels")) == len(lines()) == 40 / stride


def test_a_frames_files_never_replace_an_images(detect):
    save(Path("in/clip_1.png"), scene(9))
    for name in "in/clip.mp4", "in/a.mp4", "in/a.mkv":
        write_clip(name, 1)
    detect("in", "--save-txt")
    assert files(RUN / "labels") == ["a_mkv_1.txt", "a_mp4_1.txt", "clip_1.txt", "clip_video_1.txt"]
    assert "holds the input" in detect("in", "--project", ".", "--name", "in", "--exist-ok")[2][0]


@pytest.mark.parametrize(("turns", "mirrored"), list(itertools.product(range(4), [False, True])))
def test_a_rotation_tag_is_applied_once(detect, turns, mirrored):
    stored = np.rot90(scene(3)[:, ::-1] if mirrored else scene(3), -turns)
    write_clip(
        "a.mp4", [stored] * 2, prepare=lambda s: s.set_display_rotation(90 * turns, mirrored)
    )
    detect("a.mp4", "--hide-labels", "--line-thickness", 1)
    assert lines()[1]["objects"][0]["box"] == [16, 16, 24, 24]
    capture = cv2.VideoCapture(str(RUN / "a.mp4"))  # which applies a tag, as a player does
    assert capture.get(cv2.CAP_PROP_ORIENTATION_META) == 0
    lit = capture.read()[1].max(2) > 128
    assert lit.shape == (64, 96) and np.argwhere(lit).mean(0) == pytest.approx([20, 20], abs=1.5)


def test_pixels_that_are_not_square_become_so(colour_model):
    def widen(stream):
        stream.cctx.sample_aspect_ratio = Fraction(2)

    (found,) = colour_model.stream(write_clip("a.mp4", [scene(3)[:, ::2]], prepare=widen), imgsz=96)
    assert (found.width, found.height, column_of(found)) == (96, 64, 2)


def test_bad_videos_are_named_and_the_rest_are_done(detect):
    frames = [noise(64, 96, seed) for seed in range(60)]
    whole = write_clip(Path("whole.mp4"), frames, movflags="faststart").read_bytes()
    Path("short.mp4").write_bytes(whole[: len(whole) // 2])
    Path("text.mp4").write_text("no")
    Path("list.mp4").write_text("ffconcat version 1.0\nfile whole.mp4\n")
    status, _, errors = detect("short.mp4", "text.mp4", "list.mp4", "whole.mp4", "--nosave")
    assert status == 1 and errors[0].startswith("error: short.mp4: it is cut short, at 1.")
    unknown = "not a video in a known format, or damaged"
    assert errors[1:3] == [f"error: {name}.mp4: {unknown}" for name in ("text", "list")]
    sources = [row["source"] for row in lines()]
    assert sources.count("whole.mp4") == 60 and 20 < sources.count("short.mp4") < 35


def test_a_video_that_is_gone_cannot_be_drawn(colour_model):
    (found,) = colour_model.stream(write_clip("a.mp4", 1), imgsz=96)
    Path("a.mp4").unlink()
    with pytest.raises(SourceError, match="frame 1 cannot be read again"):
        found.draw()


def test_times_rise_through_gaps_and_restarts():
    timeline = Timeline()
    times = [timeline.place(stamp, timeline.latest + 1) for stamp in (50, 52, None, 7, 9, 1, 1.5)]
    assert times == [0, 2, 3, 4, 6, 7, 7.5]


def test_the_writer_takes_odd_and_changing_sizes_and_keeps_colours():
    colour = np.full((33, 47, 3), (200, 30, 90), np.uint8)
    with VideoWriter("new/a.mp4") as writer:
        for number, pixels in enumerate([colour, colour[:20], colour]):
            writer.write(pixels, 100 + number)
    times, frames = read_clip("new/a.mp4")
    assert times == [0, 1, 2] and {frame.shape for frame in frames} == {(34, 48, 3)}
    assert np.abs(np.array(frames, int) - colour[0, 0]).max() <= 3


def test_a_browser_plays_it(browser):
    with VideoWriter("a.mp4") as writer:
        for number in range(10):
            writer.write(scene(number), number / 20)
    Path("a.html").write_text("<video src=a.mp4 muted autoplay></video>")
    page = browser.new_page()
    page.goto(Path("a.html").absolute().as_uri())
    page.wait_for_function("document.querySelector('video').ended")
    assert page.eval_on_selector("video", "v => [v.videoWidth, v.duration]") == [96, 0.5]


@pytest.mark.skipif(os.name == "nt", reason="sends signals")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_stopping_leaves_a_file_that_plays(colour_weights, stop):
    Path("long.ts").write_bytes(write_clip(Path("a.ts"), 120).read_bytes() * 200)
    with subprocess.Popen(
        [
            sys.executable,
            "-m",
            "boxsight",
            "detect",
            "long.ts",
            "--img=96",
            "--model",
            colour_weights,
        ],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        results = RUN / "detections.jsonl"
        while child.poll() is None and not (results.exists() and results.stat().st_size > 80_000):
            time.sleep(0.005)
        child.send_signal(stop)
    frames, rows = len(read_clip(RUN / "long.mp4")[0]), results.read_bytes().count(b"\n")
    assert 300 < rows < 24_000
    assert frames == rows if stop == signal.SIGINT else rows - 200 < frames


def test_a_stream_reads_only_a_few_frames_ahead(colour_model):
    done = []
    stream = colour_model.stream(write_clip("a.mp4", 200), imgsz=96, each=done.append)
    assert isinstance(next(stream), boxsight.Detections)
    stream.close()
    assert len(done) <= 2 * os.cpu_count() + 1

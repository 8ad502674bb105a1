import io
import shutil
import ssl
import subprocess
import threading
import time
import traceback
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from clips import column_of, read_clip, scene, write_clip
from servers import PASSWORD, RATE, camera
from test_detect_command import RUN, files, lines

from boxsight import SourceError, VideoWriter
from boxsight.media import connections
from boxsight.media.addresses import hide_secrets, public_names
from boxsight.media.images import encode_image

KINDS = [("rtsp", "main"), ("http", "live.ts"), ("http", "video.jpg")]


@pytest.fixture(autouse=True)
def no_proxy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def detect(cli, colour_weights):
    return lambda *flags: cli("detect", "--weights", colour_weights, "--img", 96, *flags)


@pytest.mark.parametrize(("scheme", "path"), [*KINDS[:2], ("http", "video.mjpg")])
def test_20_frames_a_second_handled_at_7_stay_fresh_and_play_at_true_speed(
    colour_model, scheme, path
):
    behind, seen = [], []
    colour_model(scene(1), imgsz=96)
    with camera(90) as server, VideoWriter("a.mp4") as writer:
        for found in colour_model.stream(server.address(scheme, path), imgsz=96, reconnect=0):
            assert column_of(found) == (found.frame - 1) % 12
            behind.append(len(server.sent) - found.frame)
            seen.append(found.frame)
            writer.write(found.image, found.time)
            time.sleep(1 / 7)
    # A queue would have left it 58 frames behind by the end.
    assert len(seen) < 40 and seen[-1] >= 89 and np.median(behind[len(behind) // 2 :]) <= 5
    steady = len(seen) // 2  # what comes at once on connecting has no stamps in MJPEG
    times = read_clip("a.mp4")[0]
    assert times[-1] - times[steady] == pytest.approx((seen[-1] - seen[steady]) / RATE, abs=0.3)


@pytest.mark.parametrize(("scheme", "path"), KINDS)
def test_it_reconnects_and_no_password_is_shown(detect, scheme, path):
    with camera(25, 25) as server:
        address = server.address(scheme, f"{path}?token={PASSWORD}")
        status, out, errors = detect(address, "--reconnect", 1, "--save-csv", "--save-txt")
    name = f"{scheme}://127.0.0.1:{server.server_address[1]}/{path}"
    assert status == 1 and errors[0] == errors[2] == f"warning: {name} broke off; reconnecting"
    assert "is back" in errors[1] and "did not come back within 1 s" in errors[3]
    rows = lines()
    assert {row["source"] for row in rows} == {name} and rows[-1]["frame"] >= 46
    assert (np.diff([row["time"] for row in rows]) > 0).all()
    assert len(read_clip(RUN / f"{Path(path).stem}.mp4")[0]) == len(rows)
    written = b"".join(n.encode() + (RUN / n).read_bytes() for n in files(RUN))
    assert PASSWORD.encode() not in written + out.encode() + "".join(errors).encode()


@pytest.mark.parametrize(("scheme", "path"), [*KINDS, ("ftp", "a"), ("http", "a b\n.png")])
def test_a_refusal_is_one_error_without_the_password(colour_model, scheme, path):
    with camera(5) as server, pytest.raises(SourceError, match=r"127\.0\.0\.1") as caught:
        list(colour_model.stream(server.address(scheme, path, password="wr0ng")))
    assert "wr0ng" not in "".join(traceback.format_exception(caught.value, limit=0))


def test_an_address_given_to_the_wrong_flag_keeps_its_password(detect):
    address = f"rtsp://me:{PASSWORD}@127.0.0.1/main"
    for flag in "--classes", "--conf", f"--nothing={address}":
        status, _, errors = detect(flag, address)
        assert status and PASSWORD not in "".join(errors)


@pytest.mark.parametrize(
    "address",
    [
        "rtsp://me:p@s/s#w?rd@cam:554/main",
        "rtsp://cam:554/user=me&password=sw0rd&channel=1",
        "rtsp://cam:554/main;pwd=sw0rd",
        "http://cam:554/main?user=me&pwd=p@sw0rd",
        "HTTP://me:s=w0rd@cam:554/main",
    ],
)
def test_secrets_are_hidden_wherever_cameras_take_them(address):
    for text in public_names([address])[address], hide_secrets(f"no class '{address}'; try"):
        assert not {"me:", "me&", "rd"} & {text[n : n + k] for n in range(99) for k in (2, 3)}


def test_several_cameras_take_turns_and_get_their_own_files(detect):
    with camera(30, 30) as server:
        channels = [server.address("http", f"video?channel={n}") for n in (1, 2)]
        Path("all.streams").write_text("\n".join(channels))
        assert detect("all.streams", "--reconnect", 0)[0] == 0
    sources = [row["source"] for row in lines()]
    assert len(set(sources)) == 2 and sources not in (sorted(sources), sorted(sources)[::-1])
    assert len(list(RUN.glob("*.mp4"))) == 2


def test_files_at_an_address_lose_no_frame(colour_model):
    clip = write_clip(io.BytesIO(), 30, format="matroska").getvalue()
    with camera(files={"/a.mkv": clip, "/snapshot": encode_image(scene(4), ".png")}) as server:
        frames = []
        for found in colour_model.stream(server.address("http", "a.mkv"), imgsz=96):
            frames.append(found.frame)
            time.sleep(0.01)
        (photo,) = colour_model.stream(server.address("http", "snapshot"), imgsz=96)
    assert frames == [*range(1, 31)] and (photo.frame, column_of(photo)) == (None, 3)


def test_a_long_list_of_photographs_is_fetched_a_few_at_a_time(colour_model):
    photos = {f"/{n}.jpg": encode_image(scene(n + 1)) for n in range(40)}
    with camera(files=photos) as server:
        before, columns = threading.active_count(), []
        for found in colour_model.stream([server.address("http", n[1:]) for n in photos], imgsz=96):
            columns.append(column_of(found))
            assert threading.active_count() < before + 24
    assert sorted(columns) == sorted(n % 12 for n in range(40))


def test_a_list_neither_shows_a_mistyped_password_nor_takes_an_id_for_a_camera(detect):
    Path("list.txt").write_text(
        f"0\n000001\nrtsp:/me:{PASSWORD}@cam/a\n'rtsp://me:{PASSWORD}@cam/a'"
    )
    status, _, errors = detect("list.txt")
    assert status == 1 and all("no such file" in line.lower() for line in errors)
    assert len(errors) == 4 and PASSWORD not in "".join(errors)


def test_a_playlist_cannot_lead_to_a_local_file(colour_model):
    local = write_clip(Path("a.ts").absolute()).as_uri()
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{local}\n#EXT-X-ENDLIST\n"
    with camera(files={"/a.m3u8": playlist.encode()}) as server, pytest.raises(SourceError):
        next(colour_model.stream(server.address("http", "a.m3u8")))


@pytest.mark.skipif(not shutil.which("openssl"), reason="makes a certificate with openssl")
def test_a_certificate_is_checked(colour_model, monkeypatch):
    request = "req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=127.0.0.1"
    address = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(["openssl", *request.split(), *address], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert", "key")
    clip = write_clip(io.BytesIO(), 3, format="matroska").getvalue()
    with camera(files={"/a.mkv": clip}, tls=tls) as server:
        with pytest.raises(SourceError):
            list(colour_model.stream(server.address("https", "a.mkv")))
        monkeypatch.setenv("SSL_CERT_FILE", "cert")
        assert len(list(colour_model.stream(server.address("https", "a.mkv")))) == 3


def test_a_camera_by_number_is_let_go_when_the_stream_is_closed(colour_model, monkeypatch):
    released = threading.Event()

    def capture(number):
        def read():
            time.sleep(0.01)
            return True, scene(3)[..., ::-1].copy()

        return SimpleNamespace(isOpened=lambda: number == 0, read=read, release=released.set)

    monkeypatch.setattr(cv2, "VideoCapture", capture)
    stream = colour_model.stream(0, imgsz=96)
    first, second = next(stream), next(stream)
    assert (first.source, first.counts()) == ("camera 0", {"red": 1}) and second.time > first.time
    stream.close()
    assert released.wait(5)
    with pytest.raises(SourceError, match="camera 1: there is no such camera"):
        next(colour_model.stream("1"))


@pytest.mark.parametrize(("decoding", "senders_second"), [(0.12, 1.0), (0.001, 1.01)])
def test_slow_decoding_or_a_slow_clock_adds_no_delay(monkeypatch, decoding, senders_second):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(connections, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def arriving():
        for n in range(10_000):
            clock.now = max(clock.now, sent := senders_second * n / RATE)
            yield SimpleNamespace(
                dts=n, time_base=Fraction(1, RATE), is_keyframe=not n % 20, at=sent
            )

    decoded = []
    for packet in connections._keeping_up(arriving()):
        assert clock.now - packet.at < 1.2
        assert packet.is_keyframe or packet.dts == decoded[-1] + 1
        decoded.append(packet.dts)
        clock.now += decoding
    assert decoded[-1] > 9900 and len(decoded) > (9500 if decoding < 1 / RATE else 2000)

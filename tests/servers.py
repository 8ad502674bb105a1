"""Cameras on loopback. Each sends the frames of `clips.scene` at 20 a second, by the clock."""

import base64
import io
import socketserver
import struct
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction

import av
from clips import scene

from boxsight.media.images import encode_image

RATE = 20
USER, PASSWORD = "admin", "s3cr3t"
_LOGIN = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
_SDP = "v=0\r\ns=-\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:v\r\n"


class Camera(socketserver.ThreadingTCPServer):
    """It hangs up after each of `sessions`' numbers of frames, and then refuses to answer."""

    daemon_threads = True

    def __init__(self, sessions, files):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.sessions, self.files = list(sessions), files
        self.sent = []  # when each frame was

    def address(self, scheme, path, password=PASSWORD):
        return f"{scheme}://{USER}:{password}@127.0.0.1:{self.server_address[1]}/{path}"

    def frames(self):
        started = time.monotonic()
        for index in range(self.sessions.pop(0)):
            time.sleep(max(started + index / RATE - time.monotonic(), 0))
            self.sent.append(time.monotonic())
            yield index, scene(len(self.sent))


@contextmanager
def camera(*sessions, files=None, tls=None):
    with Camera(sessions, files or {}) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


class _Handler(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(OSError):
            while line := self.rfile.readline().decode():
                method, target, protocol = line.split()
                rows = iter(lambda: self.rfile.readline().decode().strip(), "")
                headers = dict(row.split(": ", 1) for row in rows)
                self.start = f"{protocol} {{}}\r\nCSeq: {headers.get('CSeq', 0)}\r\n"
                if headers.get("Authorization") != _LOGIN:
                    self.answer("401 Unauthorized", 'WWW-Authenticate: Basic realm="x"', body=b"")
                    if method == "GET":
                        return
                elif getattr(self, f"do_{method.lower()}", self.do_options)(target.split("?")[0]):
                    return

    def answer(self, status, *headers, body=None):
        headers += () if body is None else (f"Content-Length: {len(body)}",)
        head = self.start.format(status) + "".join(f"{one}\r\n" for one in headers) + "\r\n"
        self.wfile.write(head.encode() + (body or b""))

    def do_get(self, path):
        if path in self.server.files:
            self.answer("200 OK", body=self.server.files[path])
        elif not self.server.sessions:
            self.answer("404 Not Found", body=b"")
        elif path.endswith(".ts"):
            self.answer("200 OK")
            with av.open(_Sink(self.wfile), "w", "mpegts", options={"flush_packets": "1"}) as out:
                stream = out.add_stream("libx264", RATE)
                for packet in self.encoded(stream.cctx):
                    packet.stream = stream
                    out.mux(packet)
        else:
            self.answer("200 OK", "Content-Type: multipart/x-mixed-replace; boundary=next")
            for _, pixels in self.server.frames():
                jpeg = encode_image(pixels)
                head = f"--next\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                self.wfile.write(head.encode() + jpeg + b"\r\n")
        return True

    def do_options(self, _):
        self.answer("200 OK", "Public: DESCRIBE, SETUP, PLAY")

    def do_describe(self, _):
        status = "200 OK" if self.server.sessions else "404 Not Found"
        self.answer(status, "Content-Type: application/sdp", body=_SDP.encode())

    def do_setup(self, _):
        self.answer("200 OK", "Session: 1", "Transport: RTP/AVP/TCP;unicast;interleaved=0-1")

    def do_play(self, _):
        self.answer("200 OK", "Session: 1")
        sequence = 0
        for packet in self.encoded(av.CodecContext.create("libx264", "w")):
            units = [unit.rstrip(b"\0") for unit in bytes(packet).split(b"\0\0\1")[1:]]
            for unit in units:  # each is small enough for one RTP packet
                kind, sequence = 96 | 128 * (unit is units[-1]), sequence + 1
                rtp = struct.pack("!BBHII", 128, kind, sequence, packet.pts * 90_000 // RATE, 1)
                self.wfile.write(b"$\0" + struct.pack("!H", len(rtp + unit)) + rtp + unit)
        return True

    def encoded(self, codec):
        codec.width, codec.height, codec.pix_fmt = 96, 64, "yuv420p"
        codec.time_base, codec.thread_count = Fraction(1, RATE), 1
        codec.options = {"tune": "zerolatency", "crf": "10", "g": "10"}
        for index, pixels in self.server.frames():
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.pts, frame.time_base = index, Fraction(1, RATE)
            yield from codec.encode(frame)


class _Sink(io.RawIOBase):
    """Goes on quietly when its reader has hung up."""

    def __init__(self, file):
        self.file = file

    def writable(self):
        return True

    def write(self, data):
        with suppress(OSError, ValueError):
            self.file.write(data)
        return len(data)

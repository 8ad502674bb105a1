"""Spoils good files at random, and reports whatever ends in anything but boxsight's own error.

python tests/fuzz.py labels|checkpoints|cards SECONDS [SEED]
"""

import io
import json
import os
import random
import re
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
import zipfile
from collections import Counter
from pathlib import Path

import labelled
import onnx
from pictures import BLUE, cells

import boxsight

SAVED = Path(__file__).with_name("saved")
MOST_SECONDS, MOST_BYTES = 10, 6 * 2**30  # for one file, and of memory
ODD_WORDS = ["", "-1", "0", "0.5", "1e999", "nan", "9" * 30, "99999999", "null", "true", "[]", "{}"]
ODD_WORDS += ["\0", "\\ud800", "²", "..", '"', "a" * 5000, "[" * 5000, "&a [*a]", "\n", ",", "~"]
ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    3,
    0.5,
    -0.5,
    10**6,
    10**9,
    10**30,
    1e308,
    "",
    "a",
    "\0",
    "../a",
]
ODD_VALUES += [[], {}, [[]], [0], [0, 0], [-1, 5], [10**6, 10**6], [None], ["a", "a"], {"a": 1}]


def spoil_bytes(content, luck):
    at, span = luck.randrange(len(content) + 1), luck.choice([1, 1, 1, 2, 4, 30])
    other = luck.randrange(len(content) + 1)
    new = luck.choice([b"", luck.randbytes(span), content[other : other + span], b"\xff" * span])
    return content[:at] + new + content[at + span * (luck.random() < 0.8) :]


def spoil_word(content, luck):
    words = re.split(rb"([\w.]+)", content)
    odd = luck.choice(ODD_WORDS).encode() if luck.random() < 0.8 else luck.choice(words)
    words[luck.randrange(1, len(words), 2) if words[1:] else 0] = odd
    return b"".join(words)


def spoil_value(content, luck):
    def places(node):
        for key in range(len(node)) if isinstance(node, list) else node:
            yield node, key
            if isinstance(node[key], list | dict):
                yield from places(node[key])

    try:
        document = json.loads(content)
        node, key = luck.choice(list(places(document)))
    except (ValueError, TypeError, IndexError, RecursionError):
        return spoil_word(content, luck)
    node[key] = luck.choice(ODD_VALUES)
    if luck.random() < 0.15:
        del node[key]
    return json.dumps(document).encode()


def spoil(content, luck, ways=(spoil_bytes, spoil_word, spoil_value, spoil_value)):
    for _ in range(luck.choice([1, 1, 2, 4])):
        content = luck.choice(ways)(content, luck)
    return content


def labels(folder, luck):
    makers = labelled.yolo, labelled.coco, labelled.voc, labelled.labelme, labelled.cvat
    for make in *makers, labelled.csv:
        make(folder / make.__name__)
    while True:
        root = luck.choice(sorted(folder.iterdir()))
        texts = [p for p in sorted(root.rglob("*.*")) if p.suffix not in (".png", ".jpg")]
        good = (path := luck.choice(texts)).read_bytes()
        path.write_bytes(spoil(good, luck))
        yield path, lambda root=root: [list(s) for s in boxsight.read_dataset(root).splits.values()]
        path.write_bytes(good)


def checkpoints(folder, luck):
    from checkpoints import save_checkpoint, seeded_network

    with zipfile.ZipFile(save_checkpoint(folder / "good.pt", seeded_network())) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    own = (SAVED / "sight-1.safetensors").read_bytes()
    length = int.from_bytes(own[:8], "little")
    while True:
        if luck.random() < 0.6:
            with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
                for name, data in members.items():
                    spoilt = name.endswith(".pkl") and luck.random() < 0.9
                    archive.writestr(name, spoil(data, luck, [spoil_bytes]) if spoilt else data)
            whole = content.getvalue()
            path = folder / "a.pt"
            path.write_bytes(spoil_bytes(whole, luck) if luck.random() < 0.1 else whole)
        else:
            header = json.loads(own[8 : 8 + length])
            ((key, card),) = header["__metadata__"].items()
            header["__metadata__"][key] = spoil(card.encode(), luck).decode(errors="replace")
            text = json.dumps(header).encode()
            path = folder / "a.safetensors"
            path.write_bytes(len(text).to_bytes(8, "little") + text + own[8 + length :])
        yield path, lambda path=path: boxsight.load(path, device="torch-cpu")(cells(), imgsz=64)


def cards(folder, luck):
    graph, path = onnx.load(SAVED / "export-2.onnx"), folder / "a.onnx"
    (entry,) = graph.metadata_props
    points = {"names": ["a", "b"], "skeleton": [[0, 1]], "flip": [1, 0]}
    good = json.loads(entry.value) | {"arguments": {}}

    def use():
        found = boxsight.load(path)(cells((2, 2, BLUE), width=200))
        return found.draw(), str(found)

    while True:
        card = json.dumps(good | {"keypoints": points if luck.random() < 0.1 else None}).encode()
        entry.value = spoil(card, luck).decode(errors="replace")
        onnx.save(graph, path)
        yield path, use


class TooSlow(BaseException):
    pass


def too_slow(*_):
    raise TooSlow


def main(target, seconds, seed="0"):
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    signal.signal(signal.SIGALRM, too_slow)
    outcomes, faults, end = Counter(), set(), time.monotonic() + float(seconds)
    kept = Path(tempfile.mkdtemp(prefix="faults-"))
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["BOXSIGHT_CACHE"] = f"{scratch}/cache"
        cases = {"labels": labels, "checkpoints": checkpoints, "cards": cards}[target]
        for path, use in cases(Path(scratch), random.Random(seed)):
            signal.alarm(MOST_SECONDS)
            try:
                use()
                outcomes["read"] += 1
            except boxsight.BoxsightError:
                outcomes["refused"] += 1
            except (Exception, TooSlow) as error:
                outcomes["faults"] += 1
                frames = traceback.extract_tb(error.__traceback__)
                last = [frame for frame in frames if "boxsight" in frame.filename][-1]
                if (
                    fault := f"{last.filename}:{last.lineno}: {type(error).__name__}"
                ) not in faults:
                    faults.add(fault)
                    copy = shutil.copy(path, kept / f"{len(faults)}{path.suffix}")
                    print(f"{fault}: {str(error)[:100]!r}, with {copy}", flush=True)
            signal.alarm(0)
            if time.monotonic() > end:
                break
    print(dict(outcomes))
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

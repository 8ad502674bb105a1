"""Time and peak memory on 1,000 images and on 10,000, through the command and through Python."""

import argparse
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

from measure import BOXSIGHT, compare, images_in, print_machine

STREAM = "import boxsight, sys; sum(map(len, boxsight.load(sys.argv[1]).stream(sys.argv[2])))"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", required=True)
    parser.add_argument("--images", type=Path, required=True, help="repeated to make up the number")
    arguments = parser.parse_args()
    print_machine()
    with tempfile.TemporaryDirectory() as scratch:
        folders = {f"{count:,} images": Path(scratch, str(count)) for count in (1_000, 10_000)}
        for folder in folders.values():
            folder.mkdir()
            for number, path in enumerate(
                islice(cycle(images_in(arguments.images)), int(folder.name))
            ):
                (folder / f"{number}{path.suffix}").symlink_to(path.absolute())
        flags = ["--weights", arguments.weights, "--project", scratch, "--nosave", "--save-txt"]
        for title, command in {
            "boxsight detect": [*BOXSIGHT, "detect", *flags],
            "model.stream": [sys.executable, "-c", STREAM, arguments.weights],
        }.items():
            compare(
                title, {name: [*command, folder] for name, folder in folders.items()}, repeats=1
            )


if __name__ == "__main__":
    main()

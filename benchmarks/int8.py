"""An int8 export against the default path: AP on images that it was not calibrated on, and time."""

import argparse
import subprocess
import tempfile
from pathlib import Path

from measure import BOXSIGHT, compare, print_machine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", required=True)
    parser.add_argument("--data", required=True, help="a dataset to calibrate and score on")
    parser.add_argument("--source", nargs="+", required=True, help="folders or videos to time")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print_machine()
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "int8.onnx")
        export = ["export", arguments.weights, "--int8", "--data", arguments.data, "--output", file]
        subprocess.run([*BOXSIGHT, *export], check=True)
        for source in arguments.source:
            detect = [*BOXSIGHT, "detect", source, "--nosave", "--project", scratch, "--weights"]
            commands = {
                "int8": [*detect, file],
                "default": [*detect, arguments.weights],
                "fp32": [*detect, arguments.weights, "--precision", "fp32"],
            }
            compare(Path(source).name, commands, arguments.repeats)


if __name__ == "__main__":
    main()

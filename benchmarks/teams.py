"""Training in one process and in two, by the same epochs: AP, and the time on this machine."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from measure import BOXSIGHT, print_machine, run

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
LOOPBACK = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    print_machine()
    starts = {"one process": BOXSIGHT, "two": [*TORCHRUN, *LOOPBACK, "-m", "boxsight"]}
    with tempfile.TemporaryDirectory() as scratch:
        flags = [arguments.data, "--epochs", arguments.epochs, "--project", scratch, "--exist-ok"]
        for seed in range(arguments.seeds):
            for name, start in starts.items():
                cost = run([*start, "train", *flags, "--seed", seed])
                ap = json.loads(Path(scratch, "exp/metrics.json").read_text())["ap"]
                print(f"seed {seed}, {name}: AP {100 * ap:.1f} in {cost.seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()

"""The command's process: a quick start and a quick end around `cli.main`."""

import atexit
import io
import os
import sys
from contextlib import suppress
from typing import NoReturn

from boxsight.garbage import collecting_rarely
from boxsight.interrupts import handle_stop_signals


def run() -> NoReturn:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin for 0.1 s
    # OpenVINO's converter is optional, unused here, and most of the time that importing it takes.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class name may be outside the locale's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    with collecting_rarely():
        from boxsight.cli.main import main

        handle_stop_signals()
        status = main()

    # Every file is closed. Freeing each compiled graph and module in turn would only add 0.1 s.
    atexit._run_exitfuncs()
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):
            stream.flush()
    os._exit(status)


if __name__ == "__main__":
    run()

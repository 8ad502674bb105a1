"""The `boxsight` command: reads the arguments, and turns errors into one line."""

import logging
import sys
import warnings
from collections.abc import Sequence

import cv2
from cyclopts import App, CycloptsError, Parameter

from boxsight import __version__
from boxsight.cli.flags import LATEST
from boxsight.errors import BoxsightError, reason
from boxsight.media.addresses import hide_secrets
from boxsight.terminal import note

_NUMBER_FLAGS = ("--img", "--imgsz", "--img-size", "--freeze")

app = App(
    name="boxsight",
    help="Object detection: images in, boxes out.",
    version=__version__,
    default_parameter=Parameter(negative=(), show_default=False),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
# By name, so that each command imports only what it needs.
app.command("boxsight.cli.detect:detect", name="detect", help="Find objects in images and video.")
app.command("boxsight.cli.train:train", name="train", help="Train a detector on your images.")
app.command("boxsight.cli.train:tune", name="tune", help="Search for better hyperparameters.")
app.command("boxsight.cli.val:val", name="val", help="Score a model, and show where it fails.")
app.command("boxsight.cli.export:export", name="export", help="Write a checked file to deploy.")
app.command("boxsight.cli.data:app", name="data", help="Check, convert, split and make datasets.")
app.command("boxsight.cli.models:models", name="models", help="List the models that load by name.")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and give its exit status."""
    _route_logs()
    tokens = _fill_bare_flags(_end_number_flags(sys.argv[1:] if arguments is None else arguments))
    try:
        return app(tokens, print_error=False, exit_on_error=False) or 0
    except CycloptsError as error:
        cause = error.__cause__ if isinstance(error.__cause__, BoxsightError) else error
        _fail(" ".join(str(cause).split()))
        return 2
    except BoxsightError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename or 'cannot write'}: {reason(error)}")
    except MemoryError:
        _fail("out of memory; try a smaller --img")
    except KeyboardInterrupt:
        note("Stopped. The results so far are kept.")
        return 130
    return 1


def _fail(message: str) -> None:
    note(f"error: {hide_secrets(message)}")


def _route_logs() -> None:
    # A bad image is reported once, by us, and not by its decoder too.
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    warnings.filterwarnings("ignore", module=r"PIL\.")
    logging.getLogger("PIL").setLevel(logging.CRITICAL)
    log = logging.getLogger("boxsight")
    log.handlers = [logging.StreamHandler()]
    log.propagate = False
    log.setLevel(logging.INFO)


def _fill_bare_flags(tokens: list[str]) -> list[str]:
    """YOLOv5's `--cache` and `--resume` may come with a value or without."""
    filled = []
    for token, following in zip(tokens, [*tokens[1:], "-"], strict=False):
        if token == "--cache" and following not in ("ram", "disk"):
            token = "--cache=ram"
        elif token == "--resume" and following.startswith("-"):
            token = f"--resume={LATEST}"
        filled.append(token)
    return filled


def _end_number_flags(tokens: Sequence[str]) -> list[str]:
    """Move what follows the numbers of `--img 320 photo.jpg` ahead of it, so it is not a size."""
    result: list[str] = []
    open_flag = None
    for token in tokens:
        if token.startswith("-"):
            flag, _, value = token.partition("=")
            open_flag = len(result) if flag in _NUMBER_FLAGS else None
            if open_flag is not None and value:
                result += [flag, value]
                continue
        elif open_flag is not None and len(result) > open_flag + 1 and not token.isdigit():
            result.insert(open_flag, token)
            open_flag += 1
            continue
        result.append(token)
    return result

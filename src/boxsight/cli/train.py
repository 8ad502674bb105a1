"""`boxsight train` and `boxsight tune`."""

from dataclasses import asdict, fields
from typing import Annotated, Any

from cyclopts import Group, Parameter

from boxsight.cli.datasets import one_dataset, report_findings
from boxsight.cli.flags import LATEST, as_flags
from boxsight.cli.tables import print_classes
from boxsight.data.discovery import Format
from boxsight.runs.folder import Destination
from boxsight.terminal import say
from boxsight.training import calls
from boxsight.training.options import Options, Resources
from boxsight.wording import plural, quoted

_INPUT = Group("Input", sort_key=0)
Text = Annotated[str | None, Parameter(group=_INPUT)]
Chosen = Annotated[Format | None, Parameter(group=_INPUT)]
OptionFlags: Any = as_flags(Options, "Training", 1)
ResourceFlags: Any = as_flags(Resources, "Machine", 2)
DestinationFlags: Any = as_flags(Destination, "Results", 3)


def train(
    dataset: Text = None,
    /,
    *,
    data: Text = None,
    format: Chosen = None,
    resume: Text = None,
    options: OptionFlags = None,
    resources: ResourceFlags = None,
    destination: DestinationFlags = None,
) -> int:
    """Train a detector on your own images.

    Args:
        dataset: A dataset's folder or its main file.
        data: The same, as a flag.
        format: Which labels to read, where a folder has several sets.
        resume: Carry on a stopped run: the one named, or else the latest.
    """
    keywords = _keywords(format, resume, options, resources, destination)
    run = calls.train(one_dataset(dataset, data), **keywords)
    print_classes(run.evaluation)
    say("")
    status = report_findings(run.evaluation.findings, only_serious=True)
    images = plural(len(run.evaluation.split), "validation image")
    say(f"Best on {images}: AP {run.ap:.3f}, AP50 {run.ap50:.3f}")
    say(f"The report is {run.folder / 'report.html'}")
    conf = f" --conf {best.threshold:.2f}" if (best := run.evaluation.best) else ""
    say(f"To use it: boxsight detect IMAGES --weights {quoted(run.onnx)}{conf}")
    return status


def tune(
    dataset: Text = None,
    /,
    *,
    data: Text = None,
    format: Chosen = None,
    trials: Annotated[int | None, Parameter(group=_INPUT)] = None,
    resume: Text = None,
    options: OptionFlags = None,
    resources: ResourceFlags = None,
    destination: DestinationFlags = None,
) -> int:
    """Search for better hyperparameters, in short training runs that are scored on validation.

    --minutes is for the whole search, by default 60. What --hyp sets is not searched.

    Args:
        dataset: A dataset's folder or its main file.
        data: The same, as a flag.
        format: Which labels to read, where a folder has several sets.
        trials: How many runs share the time. By default 12 or, with --epochs, all that fit.
        resume: Carry on a search: the one named, or else the latest. --minutes are then added.
    """
    keywords = _keywords(format, resume, options, resources, destination)
    search = calls.tune(one_dataset(dataset, data), trials=trials, **keywords)
    start = "diverged" if search.starting_ap is None else f"gave {search.starting_ap:.3f}"
    say(
        f"Best of {plural(search.trials, 'trial')}: AP {search.ap:.3f}. The starting recipe {start}"
    )
    say(f"To use it, give boxsight train the same model and --hyp {quoted(search.hyp)}")
    return report_findings(search.findings, only_serious=True)


def _keywords(format: Format | None, resume: str | None, *groups: Any) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for group in filter(None, groups):  # a group is there only if one of its flags was given
        values = asdict(group)
        changed = {f.name: values[f.name] for f in fields(group) if values[f.name] != f.default}
        given |= changed or values
    return given | {"format": format, "resume": resume == LATEST or resume or False}

"""`boxsight train` and `boxsight tune`."""

from dataclasses import asdict, fields
from typing import Annotated, Any

from cyclopts import Parameter

from boxsight.cli.datasets import Chosen, Given, GivenAsFlag, one_dataset, report_findings
from boxsight.cli.flags import INPUT, LATEST, as_flags
from boxsight.cli.tables import print_classes
from boxsight.data.discovery import Format
from boxsight.devices.choice import CPU, choose_device
from boxsight.ranks import this_rank
from boxsight.runs.folder import Destination
from boxsight.terminal import say
from boxsight.training import calls
from boxsight.training.options import Options, Resources
from boxsight.wording import plural, quoted

OptionFlags: Any = as_flags(Options, "Training", 1)
TrialFlags: Any = as_flags(Options, "Training", 1, hidden=["patience"])
ResourceFlags: Any = as_flags(Resources, "Machine", 2)
DestinationFlags: Any = as_flags(Destination, "Results", 3)


def train(
    dataset: Given = None,
    /,
    *,
    data: GivenAsFlag = None,
    format: Chosen = None,
    resume: Annotated[str | None, Parameter(group=INPUT)] = None,
    options: OptionFlags = None,
    resources: ResourceFlags = None,
    destination: DestinationFlags = None,
) -> int:
    """Train a detector on your own images.

    Args:
        resume: Carry on a stopped run: the one named, or else the latest.
    """
    keywords = _keywords(format, resume, options, resources, destination)
    run = calls.train(one_dataset(dataset, data), **keywords)
    if not this_rank().leads:
        return 0
    print_classes(run.evaluation)
    say("")
    status = report_findings(run.evaluation.findings, only_serious=True)
    images = plural(len(run.evaluation.split), "validation image")
    say(f"Best on {images}: {run.evaluation.headline()}")
    say(f"The report is {run.folder / 'report.html'}")
    conf = f" --conf {best.threshold:.2f}" if (best := run.evaluation.best) else ""
    on_cpu = choose_device((resources or Resources()).device) == CPU
    weights = run.onnx if on_cpu else run.weights
    say(f"To use it: boxsight detect IMAGES --weights {quoted(weights)}{conf}")
    return status


def tune(
    dataset: Given = None,
    /,
    *,
    data: GivenAsFlag = None,
    format: Chosen = None,
    trials: Annotated[int | None, Parameter(group=INPUT)] = None,
    resume: Annotated[str | None, Parameter(group=INPUT)] = None,
    options: TrialFlags = None,
    resources: ResourceFlags = None,
    destination: DestinationFlags = None,
) -> int:
    """Search for better hyperparameters, in short training runs that are scored on validation.

    Args:
        trials: How many runs share --minutes, which is for the whole search and by default 60. By
            default 12 or, with --epochs, all that fit. What --hyp sets is not searched.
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

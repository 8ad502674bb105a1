"""`boxsight export`."""

from dataclasses import asdict
from typing import Annotated, Any

from cyclopts import Parameter

from boxsight.cli.datasets import Chosen, open_dataset, report_findings
from boxsight.cli.flags import INPUT, as_flags
from boxsight.errors import SettingsError
from boxsight.exporting import call
from boxsight.exporting.comparison import Comparison
from boxsight.exporting.options import ExportOptions
from boxsight.hub.catalog import DEFAULT_MODEL
from boxsight.inference.compiler import graph_files
from boxsight.runs.folder import Destination
from boxsight.terminal import note, say
from boxsight.wording import plural

OptionFlags: Any = as_flags(ExportOptions, "The file", 1)
DestinationFlags: Any = as_flags(Destination, "Without --output", 2)


def export(
    source: Annotated[str | None, Parameter(group=INPUT)] = None,
    /,
    *,
    model: Annotated[str | None, Parameter(alias="--weights", group=INPUT)] = None,
    output: Annotated[str | None, Parameter(group=INPUT)] = None,
    data: Annotated[str | None, Parameter(group=INPUT)] = None,
    format: Chosen = None,
    # YOLOv5's, and without effect: a graph is always simplified, and is for no one device.
    simplify: Annotated[bool, Parameter(show=False)] = False,
    device: Annotated[str, Parameter(show=False)] = "cpu",
    options: OptionFlags = None,
    destination: DestinationFlags = None,
) -> int:
    """Write a file to deploy, once it has been run and compared with its source.

    Args:
        source: The model: anything that `detect` takes as --model.
        model: The same, as a flag.
        output: An .onnx or .xml file. By default, one in runs/export/exp.
        data: A dataset to score it on, and to calibrate --int8 on.
    """
    if source and model:
        raise SettingsError("give one model")
    dataset = open_dataset(None, data, format, open_every_image=False) if data else None
    settings = asdict(options or ExportOptions()) | asdict(destination or Destination())
    done = call.export(source or model or DEFAULT_MODEL, output, data=dataset, **settings)

    found = " and ".join(f"{share:.0%} in {name}" for name, share in done.agreement.items())
    say(f"Of the best candidates that its source gives in {done.reference}, it gives {found}")
    status = _report(done.comparison, done.card.int8) if done.comparison else 0
    if done.card.tile:
        note("warning: only boxsight cuts images into tiles; in another program, that is up to you")
    for path in done.paths:
        say(f"Wrote {path} ({sum(part.stat().st_size for part in graph_files(path)) / 1e6:.1f} MB)")
    return status


def _report(comparison: Comparison, int8: bool) -> int:
    scored = comparison.export
    for name, (before, after) in comparison.scores().items():
        images = f"{plural(len(scored.split), 'image')} of {scored.split.name}"
        say(f"{name} on {images}: {before:.2f} before, {after:.2f} now ({after - before:+.2f})")
    before, after = comparison.source_milliseconds, comparison.milliseconds
    say(
        f"Time for an image: {before:.1f} ms before, in {comparison.source_precision},"
        f" {after:.1f} ms now ({before / after:.2f} times as fast)"
    )
    if int8 and not comparison.faster:
        say("int8 is no faster on this processor: here, all that it gains is a smaller file")
    for line in scored.notes:
        note(f"warning: {line}")
    return report_findings(scored.findings, only_serious=True)

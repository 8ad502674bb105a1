"""`boxsight val`."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from boxsight.cli.datasets import Chosen, Given, GivenAsFlag, open_dataset, report_findings
from boxsight.cli.flags import INPUT, as_flags
from boxsight.cli.model_flags import ModelChoice, ModelFlags
from boxsight.cli.tables import figure, print_classes, print_table
from boxsight.devices.team import join_team
from boxsight.errors import SettingsError
from boxsight.evaluation.predict import Scoring
from boxsight.evaluation.result import Evaluation
from boxsight.runs.folder import Destination
from boxsight.runs.val import save_evaluation
from boxsight.terminal import note, progress, say
from boxsight.validation import score_model, score_results
from boxsight.wording import plural

ScoringFlags: Any = as_flags(Scoring, "Scoring", 2)
DestinationFlags: Any = as_flags(Destination, "Results", 3)


def val(
    dataset: Given = None,
    /,
    *,
    data: GivenAsFlag = None,
    task: Annotated[Literal["val", "test", "train", "all"] | None, Parameter(group=INPUT)] = None,
    format: Chosen = None,
    predictions: Annotated[str | None, Parameter(group=INPUT)] = None,
    save_json: Annotated[bool, Parameter(group=INPUT)] = False,
    # YOLOv5's, and without effect on its results too: a lane takes one image, and all is printed.
    batch_size: Annotated[int, Parameter(alias="--batch", show=False)] = 1,
    verbose: Annotated[bool, Parameter(show=False)] = False,
    choice: ModelFlags = None,
    scoring: ScoringFlags = None,
    destination: DestinationFlags = None,
) -> int:
    """Score a model as COCO does, and write a report of where it fails.

    Args:
        task: The split to score. By default val, or the whole of an unsplit dataset.
        predictions: A file of COCO results from any tool, to score in place of a model.
        save_json: Write predictions.json, with the dataset's own ids.
    """
    choice, scoring = choice or ModelChoice(), scoring or Scoring()
    scoring = replace(scoring, single_cls=True) if choice.proposals else scoring
    if predictions and choice.model:
        raise SettingsError("give a model or --predictions, not both")
    labelled = open_dataset(dataset, data, format, open_every_image=False)
    split = labelled.split_to_score(task)
    team = join_team()
    if predictions:
        evaluation = score_results(predictions, labelled, split, scoring)
    else:
        model = choice.load_in_turn(team)
        with progress(-(-len(split) // team.rank.count), "images") as bar:
            evaluation = score_model(model, labelled, split, scoring, bar.update, team)
    if not team.rank.leads:
        return 0
    _print(evaluation)  # first, so that a folder that cannot be written does not lose the score
    folder = (destination or Destination()).make("val")
    save_evaluation(evaluation, folder, save_json)
    status = report_findings(evaluation.findings)
    for line in evaluation.notes:
        note(f"warning: {line}")
    say(f"The report is {folder / 'report.html'}")
    return status


def _print(evaluation: Evaluation) -> None:
    print_classes(evaluation)
    values = list(map(figure, evaluation.figures.values()))
    sizes = ["small", "medium", "large"]
    print_table(["", "IoU 0.5:0.95", "IoU 0.5", "IoU 0.75", *sizes], [["AP", *values[:6]]])
    print_table(["", "1 an image", "10", "100", *sizes], [["AR", *values[6:]]])
    split, best = evaluation.split, evaluation.best
    say("")
    say(
        f"{evaluation.model} on {split.name} ({plural(len(split), 'image')}):"
        f" {evaluation.headline()}"
    )
    if best:
        say(
            f"Use --conf {best.threshold:.2f} for the best F1:"
            f" precision {best.precision:.2f}, recall {best.recall:.2f}"
        )

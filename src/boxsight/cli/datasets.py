"""Opening a dataset for a command, and saying what was found."""

from boxsight.cli.terminal import note, say
from boxsight.data.dataset import Dataset
from boxsight.data.discovery import Format
from boxsight.data.findings import Findings
from boxsight.data.reader import read_dataset
from boxsight.errors import SettingsError


def open_dataset(
    positional: str | None, flag: str | None, format: Format | None, open_every_image: bool
) -> Dataset:
    """Read the dataset that was given one way or the other, and say what it is."""
    if not (path := positional or flag) or (positional and flag):
        raise SettingsError("give one dataset: its folder or its main file")
    dataset = read_dataset(path, format, open_every_image=open_every_image)
    for line in dataset.summary():
        say(line)
    return dataset


def report_findings(findings: Findings) -> int:
    """One line for each kind. Gives the exit status that they call for."""
    for kind in findings:
        note(f"{'error' if kind.serious else 'warning'}: {findings.describe(kind)}")
    return int(any(kind.serious for kind in findings))

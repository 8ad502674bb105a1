"""A command's dataset: its flags, opening it, and saying what was found."""

from typing import Annotated

from cyclopts import Parameter

from boxsight.cli.flags import INPUT
from boxsight.data.dataset import Dataset
from boxsight.data.discovery import Format
from boxsight.data.findings import Findings
from boxsight.data.reader import read_dataset
from boxsight.errors import SettingsError
from boxsight.terminal import note, say

Given = Annotated[str | None, Parameter(help="A dataset's folder or its main file.", group=INPUT)]
GivenAsFlag = Annotated[str | None, Parameter(help="The same, as a flag.", group=INPUT)]
Chosen = Annotated[
    Format | None,
    Parameter(help="Which labels to read, where a folder has several sets.", group=INPUT),
]


def one_dataset(positional: str | None, flag: str | None) -> str | None:
    if positional and flag:
        raise SettingsError("give one dataset: its folder or its main file")
    return positional or flag


def open_dataset(
    positional: str | None, flag: str | None, format: Format | None, open_every_image: bool
) -> Dataset:
    """Read the dataset that was given one way or the other, and say what it is."""
    if not (path := one_dataset(positional, flag)):
        raise SettingsError("give one dataset: its folder or its main file")
    dataset = read_dataset(path, format, open_every_image=open_every_image)
    for line in dataset.summary():
        say(line)
    return dataset


def report_findings(findings: Findings, only_serious: bool = False) -> int:
    """One line for each kind. Gives the exit status that they call for."""
    for line in findings.lines(only_serious):
        note(line)
    return int(any(kind.serious for kind in findings))

"""Errors that a user can act on. Each message is one line that names the cause."""


class BoxsightError(Exception):
    """The base of every error that boxsight raises on bad input."""


class ImageError(BoxsightError):
    """An image is missing, damaged or too large."""


class SourceError(BoxsightError):
    """A source is of a kind that cannot be read, or holds no images, or has broken off."""


class DatasetError(BoxsightError):
    """A dataset or a file of predictions cannot be read, or is ambiguous."""


class ModelError(BoxsightError):
    """A model cannot be found, downloaded, read or run."""


class ExportError(ModelError):
    """An export cannot be made, or does not do what its source does."""


class TrainingError(BoxsightError):
    """A training run has diverged, or cannot be resumed."""


class TeamError(BoxsightError):
    """Another of the processes that torchrun started has stopped."""


class SettingsError(BoxsightError, ValueError):
    """A setting is out of range, or at odds with another."""


def reason(error: BaseException) -> str:
    """The first line of another library's error, to quote in one of ours."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__

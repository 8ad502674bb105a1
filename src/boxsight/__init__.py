"""Object detection behind one interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from boxsight.api import *  # noqa: F403

__version__ = "0.3.0"


def __getattr__(name: str) -> Any:
    # On first use, so that the command can prepare the process before NumPy starts its threads.
    api = import_module("boxsight.api")
    if name != "__all__" and name not in api.__all__:
        raise AttributeError(f"module 'boxsight' has no attribute {name!r}")
    return getattr(api, name)


def __dir__() -> list[str]:
    return [*__getattr__("__all__"), "__version__"]

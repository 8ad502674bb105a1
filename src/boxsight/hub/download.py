"""Fetches published weights into the cache."""

import os
import zipfile
from pathlib import Path

from boxsight.errors import ModelError, reason
from boxsight.files import cache_folder
from boxsight.privacy import disable_telemetry

_FOLDERS = {
    "yolov5": "https://github.com/ultralytics/yolov5/releases/download/v7.0",
    "torchvision": "https://download.pytorch.org/models",
}
CONFIG_FILES = ("config.json", "preprocessor_config.json")
# In order of preference. transformers reads the second with `weights_only`.
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


def fetch_file(host: str, name: str, sha256: str | None) -> Path:
    """A published checkpoint, downloaded unless it is already here. `sha256` may be its start."""
    path = cache_folder("downloads") / name
    if path.exists():  # only a whole, checked file ever gets this name
        return path
    import pooch

    base = os.environ.get(f"BOXSIGHT_{host.upper()}_MIRROR", _FOLDERS[host])
    url = f"{base.rstrip('/')}/{name}"
    download = pooch.HTTPDownloader(progressbar=True)

    def download_checkpoint(url: str, output: str, owner: object) -> None:
        download(url, output, owner)
        if sha256 and not pooch.file_hash(output).startswith(sha256):
            raise ModelError(f"{url} has the wrong checksum, and was not kept")
        if not sha256 and not zipfile.is_zipfile(output):  # a proxy's page
            raise OSError("the server did not send a checkpoint")

    pooch.get_logger().setLevel("WARNING")
    try:
        pooch.retrieve(url, None, name, path.parent, downloader=download_checkpoint)
    except OSError as error:
        unreachable = "Connect" in type(error).__name__
        cause = "the host cannot be reached" if unreachable else reason(error)
        raise ModelError(f"cannot download {url}: {cause}") from error
    return path


def fetch_huggingface(repository: str, settled: bool) -> Path:
    """The folder of a repository's configuration and weights. No code is fetched.

    A `settled` repository is not expected to change, so once it is here the hub is not asked again.
    """
    disable_telemetry()
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    if settled:
        needed = (*CONFIG_FILES, WEIGHT_FILES[0])
        cached = [try_to_load_from_cache(repository, name) for name in needed]
        if all(isinstance(path, str) for path in cached):
            return Path(str(cached[0])).parent
    for weights in WEIGHT_FILES:
        try:
            folder = Path(snapshot_download(repository, allow_patterns=[*CONFIG_FILES, weights]))
        except Exception as error:  # its HTTP client's errors share no base with its own
            message = f"cannot download {repository} from Hugging Face: {reason(error)}"
            raise ModelError(message) from error
        if (folder / weights).exists():
            break
    return folder

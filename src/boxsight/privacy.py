"""Switches off the telemetry that some dependencies send by default."""

import os


def disable_telemetry() -> None:
    """Call before importing OpenVINO, ONNX Runtime or huggingface_hub: they read these once."""
    os.environ.update(
        OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1"
    )

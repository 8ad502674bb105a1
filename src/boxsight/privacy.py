"""Switches off the telemetry that some dependencies send by default."""

import os


def disable_telemetry() -> None:
    """Call before importing OpenVINO, NNCF, ONNX Runtime or huggingface_hub: each reads once."""
    os.environ.update(
        OPENVINO_TELEMETRY_OPTOUT="1",
        NNCF_CI="1",
        ORT_DISABLE_TELEMETRY="1",
        HF_HUB_DISABLE_TELEMETRY="1",
    )

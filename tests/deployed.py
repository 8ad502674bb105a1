"""Reads exports as other programs do, with none of boxsight."""

import numpy as np
import onnxruntime
import torch
from torchvision.ops import batched_nms


def in_onnx_runtime(path, images):
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, {"images": images}), strict=True))


def in_both_runtimes(onnx_file, xml_file, images):
    import openvino  # once its telemetry has been switched off

    compiled = openvino.Core().compile_model(xml_file, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    found = compiled(images)
    first = in_onnx_runtime(onnx_file, images)
    return first, {name: found[name] for name in first}


def final_objects(boxes, scores, labels, conf, iou, most):
    """Each box with its best class, through torchvision's NMS. Candidates come best first."""
    kept = torch.from_numpy(np.sort(np.unique(boxes.numpy(), axis=0, return_index=True)[1]))
    kept = kept[scores[kept] > conf]
    kept = kept[batched_nms(boxes[kept].double(), scores[kept].double(), labels[kept], iou)][:most]
    return boxes[kept].numpy(), scores[kept].numpy(), labels[kept].numpy()

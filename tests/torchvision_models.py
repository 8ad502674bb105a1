"""torchvision's own detectors, with seeded weights that give a spread of scores and boxes."""

import torch
from torchvision.models import detection


def seeded_ssd(classes=91):
    torch.manual_seed(0)
    model = detection.ssd300_vgg16(weights_backbone=None, num_classes=classes)
    with torch.no_grad():
        for conv in model.backbone.modules():
            if isinstance(conv, torch.nn.Conv2d):
                torch.nn.init.kaiming_normal_(conv.weight)
                conv.bias.normal_(std=0.1)
        model.backbone.features[0].weight /= 64  # its pixels are not scaled
        model.backbone.scale_weight.uniform_(15, 25)
        for conv in model.head.classification_head.module_list:
            conv.bias.view(-1, classes)[:, 0] = 5
    return model.eval()


def _settled(model):
    """With batch norms that suit its weights."""
    for name, norm in model.named_modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.weight.uniform_(0.5, 1.5).mul_(0.2 if name.endswith("bn3") else 1)
            norm.momentum = 1.0
    model.backbone(torch.randn(1, 3, 128, 128))
    return model.eval()


@torch.no_grad()
def seeded_faster_rcnn(classes=91):
    torch.manual_seed(0)
    model = _settled(detection.fasterrcnn_resnet50_fpn(weights_backbone=None, num_classes=classes))
    predictor = model.roi_heads.box_predictor
    predictor.cls_score.weight *= 12
    predictor.cls_score.bias[0] = 5
    predictor.bbox_pred.weight *= 3
    return model


@torch.no_grad()
def seeded_fcos():
    torch.manual_seed(0)
    model = _settled(detection.fcos_resnet50_fpn(weights_backbone=None))
    classes, boxes = model.head.classification_head, model.head.regression_head
    classes.cls_logits.weight *= 4
    classes.cls_logits.bias -= 2
    boxes.bbox_reg.bias += 2
    return model


def detect(model, pixels):
    """Its boxes, scores and labels for an RGB array. Labels count from 0, as boxsight's do."""
    with torch.no_grad():
        (found,) = model([torch.from_numpy(pixels).permute(2, 0, 1) / 255])
    first = 0 if isinstance(model, detection.FCOS) else 1
    return found["boxes"].numpy(), found["scores"].numpy(), found["labels"].numpy() - first

"""torchvision's detectors, small and with seeded weights, and a way to compare what they find."""

import numpy as np
import torch
from torchvision.models import detection
from torchvision.ops import box_iou

HEIGHT, WIDTH = 96, 128
_SMALL = {"min_size": HEIGHT, "max_size": WIDTH, "rpn_post_nms_top_n_test": 40, "box_detections_per_img": 8}


def _mask_rcnn():
    backbone = detection.backbone_utils.resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    return detection.MaskRCNN(backbone, num_classes=4, **_SMALL)


_UNTRAINED = {"weights": None, "weights_backbone": None, "num_classes": 4}
_BUILDERS = {
    "ssdlite": lambda: detection.ssdlite320_mobilenet_v3_large(**_UNTRAINED, detections_per_img=20),
    "faster_rcnn": lambda: detection.fasterrcnn_mobilenet_v3_large_320_fpn(**_UNTRAINED, **_SMALL),
    "mask_rcnn": _mask_rcnn,
}
NAMES = list(_BUILDERS)


def image(seed):
    """Smooth patches of colour."""
    patches = torch.rand(1, 3, 6, 8, generator=torch.Generator().manual_seed(seed))
    return torch.nn.functional.interpolate(patches, (HEIGHT, WIDTH), mode="bilinear")[0]


def seeded(name):
    """Untrained layers shrink or swell their inputs until all scores tie, so each is scaled to keep their spread."""
    torch.manual_seed(0)
    model = _BUILDERS[name]().eval().requires_grad_(False)
    seen = set()

    def rescale(layer, _, result):
        if layer in seen or result.numel() == 0:
            return result
        seen.add(layer)
        spread = result.square().mean().sqrt() * (4 if layer in of_boxes else 1)
        for weights in layer.parameters():
            weights.div_(spread)
        return result / spread

    kinds = (torch.nn.Conv2d, torch.nn.ConvTranspose2d, torch.nn.Linear)
    layers = {path: each for path, each in model.named_modules() if isinstance(each, kinds)}
    of_boxes = {each for path, each in layers.items() if "bbox_pred" in path}
    hooks = [each.register_forward_hook(rescale) for each in layers.values()]
    model([image(0)])
    for hook in hooks:
        hook.remove()
    return model


def share_found(found, expected):
    """Of the expected detections, those that have one of the same label, nearly the same box, score and mask."""
    found = {name: torch.as_tensor(each) for name, each in found.items()}
    agrees = box_iou(expected["boxes"], found["boxes"]) > 0.9
    agrees &= expected["labels"][:, None] == found["labels"]
    agrees &= (expected["scores"][:, None] - found["scores"]).abs() < 0.02
    if "masks" in expected:
        right, given = expected["masks"].flatten(1), found["masks"].flatten(1)
        agrees &= torch.cdist(right, given, p=1) < 0.1 * right.sum(1, keepdim=True)
    return float(np.mean(agrees.any(1).numpy()))

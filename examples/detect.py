"""SSDlite draws its boxes on a photograph, into boxes.png.

With the argument COCO_V1, torchvision downloads the trained weights. Without it they are seeded, and find nothing real.
"""

import sys
import warnings

import skimage
import torch
from torchvision.models.detection import ssdlite320_mobilenet_v3_large
from torchvision.transforms.functional import to_pil_image, to_tensor
from torchvision.utils import draw_bounding_boxes

import tilecast

image = to_tensor(skimage.data.chelsea())
torch.manual_seed(0)
if len(sys.argv) > 1:
    model = ssdlite320_mobilenet_v3_large(weights=sys.argv[1], score_thresh=0.5)
else:
    model = ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=4, detections_per_img=5)
with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # the exporter's notes on tracing
    torch.onnx.export(model.eval(), ([image],), "ssdlite.onnx", dynamo=False, opset_version=17)

with tilecast.record() as profile:
    boxes, scores, labels = tilecast.Runtime(tilecast.compile("ssdlite.onnx", "atom")).run(image)

captions = [f"{label}: {score:.2f}" for label, score in zip(labels.tolist(), scores.tolist(), strict=True)]
to_pil_image(draw_bounding_boxes(image, boxes, captions, width=2)).save("boxes.png")
print(f"{len(boxes)} boxes in {profile.summary()['latency_us']:.0f} us, simulated")

"""The photographs that scikit-image ships, as ImageNet models take them."""

import numpy as np
import skimage

FOR_CALIBRATION = ("astronaut", "coffee", "camera", "hubble_deep_field", "grass")
HELD_OUT = ("chelsea", "rocket", "immunohistochemistry", "coins", "brick", "retina")


def photograph(name):
    image = getattr(skimage.data, name)()
    image = skimage.transform.resize(image if image.ndim == 3 else skimage.color.gray2rgb(image), (224, 224))
    normalised = (image - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return {"image": normalised.transpose(2, 0, 1)[None].astype(np.float32)}

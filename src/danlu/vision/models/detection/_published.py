"""The weights that torchvision publishes for its detectors. The precisions are its figures."""

from pathlib import Path
from typing import Any

import danlu
from danlu import Tensor, nn
from danlu.vision.models._api import Weights, WeightsEnum
from danlu.vision.transforms import functional

COCO_CATEGORIES = (Path(__file__).parents[1] / "data" / "coco_classes.txt").read_text(encoding="utf-8").splitlines()


class ObjectDetection(nn.Module):
    """A PIL image or a tensor as floats from 0 to 1. A detector resizes and normalises by itself."""

    def forward(self, img: Any) -> Tensor:
        x = img if isinstance(img, Tensor) else functional.pil_to_tensor(img)
        return x.float() if x.is_floating_point() else x.float() / danlu.iinfo(x.dtype).max


def _coco(file: str, parameters: int, **precisions: float) -> Weights:
    meta = {"categories": COCO_CATEGORIES, "num_params": parameters, "_metrics": {"COCO-val2017": precisions}}
    return Weights(f"https://download.pytorch.org/models/{file}.pth", ObjectDetection, meta)


class FasterRCNN_ResNet50_FPN_Weights(WeightsEnum):
    COCO_V1 = DEFAULT = _coco("fasterrcnn_resnet50_fpn_coco-258fb6c6", 41_755_286, box_map=37.0)


class FasterRCNN_ResNet50_FPN_V2_Weights(WeightsEnum):
    COCO_V1 = DEFAULT = _coco("fasterrcnn_resnet50_fpn_v2_coco-dd69338a", 43_712_278, box_map=46.7)


class FasterRCNN_MobileNet_V3_Large_FPN_Weights(WeightsEnum):
    COCO_V1 = DEFAULT = _coco("fasterrcnn_mobilenet_v3_large_fpn-fb6a3cc7", 19_386_354, box_map=32.8)


class FasterRCNN_MobileNet_V3_Large_320_FPN_Weights(WeightsEnum):
    COCO_V1 = DEFAULT = _coco("fasterrcnn_mobilenet_v3_large_320_fpn-907ea3f9", 19_386_354, box_map=22.8)


class MaskRCNN_ResNet50_FPN_Weights(WeightsEnum):
    COCO_V1 = DEFAULT = _coco("maskrcnn_resnet50_fpn_coco-bf2d0c1e", 44_401_393, box_map=37.9, mask_map=34.6)


class MaskRCNN_ResNet50_FPN_V2_Weights(WeightsEnum):
    COCO_V1 = DEFAULT = _coco("maskrcnn_resnet50_fpn_v2_coco-73cbd019", 46_359_409, box_map=47.4, mask_map=41.8)

"""The weights that torchvision and timm publish for the classifiers. The accuracies are their publishers' figures."""

import functools
from typing import Any

from danlu.vision.models._api import Weights, WeightsEnum
from danlu.vision.models._preprocessing import ImageClassification, imagenet_categories
from danlu.vision.transforms.functional import InterpolationMode


def _imagenet(url: str, resize: int, crop: int, cubic: bool, scale: dict[str, Any], **meta: Any) -> Weights:
    mode = InterpolationMode.BICUBIC if cubic else InterpolationMode.BILINEAR
    transforms = functools.partial(ImageClassification, crop_size=crop, resize_size=resize, interpolation=mode, **scale)
    return Weights(url, transforms, {"categories": imagenet_categories(), **meta})


_TORCHVISION = "https://download.pytorch.org/models"
_CAFFE = {"mean": (0.48235, 0.45882, 0.40784), "std": (1 / 255,) * 3}
_SYMMETRIC = {"mean": (0.5,) * 3, "std": (0.5,) * 3}  # pixels in [-1, 1]
_MXNET = {"mean": (124 / 255, 117 / 255, 104 / 255), "std": (1 / (0.0167 * 255),) * 3}


def _tv(
    file: str,
    parameters: int,
    top1: float,
    top5: float,
    resize: int = 256,
    crop: int = 224,
    cubic: bool = False,
    symmetric: bool = False,
) -> Weights:
    url, scores = f"{_TORCHVISION}/{file}.pth", {"ImageNet-1K": {"acc@1": top1, "acc@5": top5}}
    return _imagenet(url, resize, crop, cubic, _SYMMETRIC if symmetric else {}, num_params=parameters, _metrics=scores)


class AlexNet_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv("alexnet-owt-7be5be79", 61_100_840, 56.522, 79.066)


class ConvNeXt_Base_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv("convnext_base-6075fbad", 88_591_464, 84.062, 96.87, 232, 224)


class ConvNeXt_Large_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv("convnext_large-ea097f82", 197_767_336, 84.414, 96.976, 232, 224)


class ConvNeXt_Small_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv("convnext_small-0c510722", 50_223_688, 83.616, 96.65, 230, 224)


class ConvNeXt_Tiny_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv("convnext_tiny-983f1562", 28_589_128, 82.52, 96.146, 236, 224)


class DenseNet121_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv("densenet121-a639ec97", 7_978_856, 74.434, 91.972)


class DenseNet161_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv("densenet161-8d451a50", 28_681_000, 77.138, 93.56)


class DenseNet169_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv("densenet169-b2777c0a", 14_149_480, 75.6, 92.806)


class DenseNet201_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv("densenet201-c1103571", 20_013_928, 76.896, 93.37)


class EfficientNet_B0_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv("efficientnet_b0_rwightman-7f5810bc", 5_288_548, 77.692, 93.532, cubic=True)


class EfficientNet_B1_Weights(WeightsEnum):
    IMAGENET1K_V1 = _tv("efficientnet_b1_rwightman-bac287d4", 7_794_184, 78.642, 94.186, 256, 240, cubic=True)
    IMAGENET1K_V2 = DEFAULT = _tv("efficientnet_b1-c27df63c", 7_794_184, 79.838, 94.934, 255, 240)


class EfficientNet_B2_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv("efficientnet_b2_rwightman-c35c1473", 9_109_994, 80.608, 95.31, 288, 288, cubic=True)


class EfficientNet_B3_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv(
        "efficientnet_b3_rwightman-b3899882", 12_233_232, 82.008, 96.054, 320, 300, cubic=True
    )


class EfficientNet_B4_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv(
        "efficientnet_b4_rwightman-23ab8bcd", 19_341_616, 83.384, 96.594, 384, 380, cubic=True
    )


class EfficientNet_B5_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv(
        "efficientnet_b5_lukemelas-1a07897c", 30_389_784, 83.444, 96.628, 456, 456, cubic=True
    )


class EfficientNet_B6_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv(
        "efficientnet_b6_lukemelas-24a108a5", 43_040_704, 84.008, 96.916, 528, 528, cubic=True
    )


class EfficientNet_B7_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv(
        "efficientnet_b7_lukemelas-c5b4e57e", 66_347_960, 84.122, 96.908, 600, 600, cubic=True
    )


class EfficientNet_V2_L_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv(
        "efficientnet_v2_l-59c71312", 118_515_272, 85.808, 97.788, 480, 480, cubic=True, symmetric=True
    )


class EfficientNet_V2_M_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv("efficientnet_v2_m-dc08266a", 54_139_356, 85.112, 97.156, 480, 480)


class EfficientNet_V2_S_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv("efficientnet_v2_s-dd5fe13b", 21_458_488, 84.228, 96.878, 384, 384)


class MobileNet_V2_Weights(WeightsEnum):
    IMAGENET1K_V1 = _tv("mobilenet_v2-b0353104", 3_504_872, 71.878, 90.286)
    IMAGENET1K_V2 = DEFAULT = _tv("mobilenet_v2-7ebf99e0", 3_504_872, 72.154, 90.822, 232, 224)


class MobileNet_V3_Large_Weights(WeightsEnum):
    IMAGENET1K_V1 = _tv("mobilenet_v3_large-8738ca79", 5_483_032, 74.042, 91.34)
    IMAGENET1K_V2 = DEFAULT = _tv("mobilenet_v3_large-5c1a4163", 5_483_032, 75.274, 92.566, 232, 224)


class MobileNet_V3_Small_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv("mobilenet_v3_small-047dcff4", 2_542_856, 67.668, 87.402)


class ResNet101_Weights(WeightsEnum):
    IMAGENET1K_V1 = _tv("resnet101-63fe2227", 44_549_160, 77.374, 93.546)
    IMAGENET1K_V2 = DEFAULT = _tv("resnet101-cd907fc2", 44_549_160, 81.886, 95.78, 232, 224)


class ResNet152_Weights(WeightsEnum):
    IMAGENET1K_V1 = _tv("resnet152-394f9c45", 60_192_808, 78.312, 94.046)
    IMAGENET1K_V2 = DEFAULT = _tv("resnet152-f82ba261", 60_192_808, 82.284, 96.002, 232, 224)


class ResNet18_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv("resnet18-f37072fd", 11_689_512, 69.758, 89.078)


class ResNet34_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv("resnet34-b627a593", 21_797_672, 73.314, 91.42)


class ResNet50_Weights(WeightsEnum):
    IMAGENET1K_V1 = _tv("resnet50-0676ba61", 25_557_032, 76.13, 92.862)
    IMAGENET1K_V2 = DEFAULT = _tv("resnet50-11ad3fa6", 25_557_032, 80.858, 95.434, 232, 224)


class ResNeXt101_32X8D_Weights(WeightsEnum):
    IMAGENET1K_V1 = _tv("resnext101_32x8d-8ba56ff5", 88_791_336, 79.312, 94.526)
    IMAGENET1K_V2 = DEFAULT = _tv("resnext101_32x8d-110c445d", 88_791_336, 82.834, 96.228, 232, 224)


class ResNeXt101_64X4D_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv("resnext101_64x4d-173b62eb", 83_455_272, 83.246, 96.454, 232, 224)


class ResNeXt50_32X4D_Weights(WeightsEnum):
    IMAGENET1K_V1 = _tv("resnext50_32x4d-7cdf4587", 25_028_904, 77.618, 93.698)
    IMAGENET1K_V2 = DEFAULT = _tv("resnext50_32x4d-1a0047aa", 25_028_904, 81.198, 95.34, 232, 224)


class SqueezeNet1_0_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv("squeezenet1_0-b66bff10", 1_248_424, 58.092, 80.42)


class SqueezeNet1_1_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv("squeezenet1_1-b8a52dc0", 1_235_496, 58.178, 80.624)


class VGG11_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv("vgg11-8a719046", 132_863_336, 69.02, 88.628)


class VGG11_BN_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv("vgg11_bn-6002323d", 132_868_840, 70.37, 89.81)


class VGG13_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv("vgg13-19584684", 133_047_848, 69.928, 89.246)


class VGG13_BN_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv("vgg13_bn-abd245e5", 133_053_736, 71.586, 90.374)


class VGG16_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv("vgg16-397923af", 138_357_544, 71.592, 90.382)
    IMAGENET1K_FEATURES = _imagenet(  # for detectors: it has no classifier, and takes pixels from 0 to 255
        f"{_TORCHVISION}/vgg16_features-amdegroot-88682ab5.pth",
        256,
        224,
        False,
        _CAFFE,
        num_params=138_357_544,
        categories=None,
    )


class VGG16_BN_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv("vgg16_bn-6c64b313", 138_365_992, 73.36, 91.516)


class VGG19_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv("vgg19-dcbb9e9d", 143_667_240, 72.376, 90.876)


class VGG19_BN_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv("vgg19_bn-c79401a0", 143_678_248, 74.218, 91.842)


class ViT_B_16_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv("vit_b_16-c867db91", 86_567_656, 81.072, 95.318)
    IMAGENET1K_SWAG_E2E_V1 = _tv("vit_b_16_swag-9ac1b537", 86_859_496, 85.304, 97.65, 384, 384, cubic=True)
    IMAGENET1K_SWAG_LINEAR_V1 = _tv("vit_b_16_lc_swag-4e70ced5", 86_567_656, 81.886, 96.18, 224, 224, cubic=True)


class ViT_B_32_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv("vit_b_32-d86f8d99", 88_224_232, 75.912, 92.466)


class ViT_H_14_Weights(WeightsEnum):
    IMAGENET1K_SWAG_E2E_V1 = DEFAULT = _tv("vit_h_14_swag-80465313", 633_470_440, 88.552, 98.694, 518, 518, cubic=True)
    IMAGENET1K_SWAG_LINEAR_V1 = _tv("vit_h_14_lc_swag-c1eb923e", 632_045_800, 85.708, 97.73, 224, 224, cubic=True)


class ViT_L_16_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv("vit_l_16-852ce7e3", 304_326_632, 79.662, 94.638, 242, 224)
    IMAGENET1K_SWAG_E2E_V1 = _tv("vit_l_16_swag-4f3808c9", 305_174_504, 88.064, 98.512, 512, 512, cubic=True)
    IMAGENET1K_SWAG_LINEAR_V1 = _tv("vit_l_16_lc_swag-4d563306", 304_326_632, 85.146, 97.422, 224, 224, cubic=True)


class ViT_L_32_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = _tv("vit_l_32-c7638314", 306_535_400, 76.972, 93.07)


class Wide_ResNet101_2_Weights(WeightsEnum):
    IMAGENET1K_V1 = _tv("wide_resnet101_2-32ee1156", 126_886_696, 78.848, 94.284)
    IMAGENET1K_V2 = DEFAULT = _tv("wide_resnet101_2-d733dc28", 126_886_696, 82.51, 96.02, 232, 224)


class Wide_ResNet50_2_Weights(WeightsEnum):
    IMAGENET1K_V1 = _tv("wide_resnet50_2-95faca4d", 68_883_240, 78.468, 94.086)
    IMAGENET1K_V2 = DEFAULT = _tv("wide_resnet50_2-9ba9bcbe", 68_883_240, 81.602, 95.758, 232, 224)


class DPN68_Weights(WeightsEnum):
    MX_IN1K = DEFAULT = _imagenet("timm/dpn68.mx_in1k", 256, 224, True, _MXNET)


class DPN68B_Weights(WeightsEnum):
    RA_IN1K = DEFAULT = _imagenet("timm/dpn68b.ra_in1k", 235, 224, True, {})


class DPN92_Weights(WeightsEnum):
    MX_IN1K = DEFAULT = _imagenet("timm/dpn92.mx_in1k", 256, 224, True, _MXNET)


class DPN98_Weights(WeightsEnum):
    MX_IN1K = DEFAULT = _imagenet("timm/dpn98.mx_in1k", 256, 224, True, _MXNET)


class DPN107_Weights(WeightsEnum):
    MX_IN1K = DEFAULT = _imagenet("timm/dpn107.mx_in1k", 256, 224, True, _MXNET)


class DPN131_Weights(WeightsEnum):
    MX_IN1K = DEFAULT = _imagenet("timm/dpn131.mx_in1k", 256, 224, True, _MXNET)


class Inception_V4_Weights(WeightsEnum):
    TF_IN1K = DEFAULT = _imagenet("timm/inception_v4.tf_in1k", 341, 299, True, _SYMMETRIC)


class NASNetALarge_Weights(WeightsEnum):
    TF_IN1K = DEFAULT = _imagenet("timm/nasnetalarge.tf_in1k", 363, 331, True, _SYMMETRIC)


_XCEPTION = "https://github.com/rwightman/pytorch-image-models/releases/download/v0.1-cadene/xception-43020ad28.pth"


class Xception_Weights(WeightsEnum):
    TF_IN1K = DEFAULT = _imagenet(_XCEPTION, 333, 299, True, _SYMMETRIC)

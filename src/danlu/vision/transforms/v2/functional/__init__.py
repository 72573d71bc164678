"""The transforms as functions of an image, a mask, boxes or key points. Each result is of its input's kind."""

from danlu.vision.transforms import functional as _classic
from danlu.vision.transforms.functional import (
    InterpolationMode,
    get_dimensions,
    get_image_num_channels,
    get_image_size,
    pil_to_tensor,
    to_pil_image,
    to_tensor,
)
from danlu.vision.transforms.v2.functional._boxes import (
    clamp_bounding_boxes,
    clamp_keypoints,
    convert_bounding_box_format,
    sanitize_bounding_boxes,
)
from danlu.vision.transforms.v2.functional._kinds import for_images as _for_images
from danlu.vision.transforms.v2.functional._kinds import get_size, is_pure_tensor, register_kernel
from danlu.vision.transforms.v2.functional._moves import (
    affine,
    center_crop,
    crop,
    elastic,
    five_crop,
    horizontal_flip,
    pad,
    perspective,
    resize,
    resized_crop,
    rotate,
    ten_crop,
    vertical_flip,
)
from danlu.vision.transforms.v2.functional._values import (
    erase,
    gaussian_noise,
    grayscale_to_rgb,
    jpeg,
    permute_channels,
    to_dtype,
    to_image,
)

__all__ = [
    "InterpolationMode",
    "adjust_brightness",
    "adjust_contrast",
    "adjust_gamma",
    "adjust_hue",
    "adjust_saturation",
    "adjust_sharpness",
    "affine",
    "autocontrast",
    "center_crop",
    "clamp_bounding_boxes",
    "clamp_keypoints",
    "convert_bounding_box_format",
    "convert_image_dtype",
    "crop",
    "elastic",
    "elastic_transform",
    "equalize",
    "erase",
    "five_crop",
    "gaussian_blur",
    "gaussian_noise",
    "get_dimensions",
    "get_image_num_channels",
    "get_image_size",
    "get_num_channels",
    "get_size",
    "grayscale_to_rgb",
    "hflip",
    "horizontal_flip",
    "invert",
    "is_pure_tensor",
    "jpeg",
    "normalize",
    "pad",
    "permute_channels",
    "perspective",
    "pil_to_tensor",
    "posterize",
    "register_kernel",
    "resize",
    "resized_crop",
    "rgb_to_grayscale",
    "rotate",
    "sanitize_bounding_boxes",
    "solarize",
    "ten_crop",
    "to_dtype",
    "to_dtype_image",
    "to_grayscale",
    "to_image",
    "to_pil_image",
    "to_tensor",
    "vertical_flip",
    "vflip",
]

adjust_brightness = _for_images(_classic.adjust_brightness)
adjust_contrast = _for_images(_classic.adjust_contrast)
adjust_gamma = _for_images(_classic.adjust_gamma)
adjust_hue = _for_images(_classic.adjust_hue)
adjust_saturation = _for_images(_classic.adjust_saturation)
adjust_sharpness = _for_images(_classic.adjust_sharpness)
autocontrast = _for_images(_classic.autocontrast)
convert_image_dtype = _for_images(_classic.convert_image_dtype)
equalize = _for_images(_classic.equalize)
gaussian_blur = _for_images(_classic.gaussian_blur)
invert = _for_images(_classic.invert)
normalize = _for_images(_classic.normalize)
posterize = _for_images(_classic.posterize)
rgb_to_grayscale = _for_images(_classic.rgb_to_grayscale)
solarize = _for_images(_classic.solarize)
to_grayscale = _for_images(_classic.to_grayscale)

hflip = horizontal_flip
vflip = vertical_flip
elastic_transform = elastic
get_num_channels = get_image_num_channels
to_dtype_image = to_dtype

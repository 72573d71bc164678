"""Calls whose results and gradients under torchvision are kept in vision/recorded_detection.npz.

To record them again, run this file where torch and torchvision are installed: python tests/support/detection_cases.py
"""

import zlib
from collections import OrderedDict
from pathlib import Path

import numpy as np

RECORDED = Path(__file__).parents[1] / "vision" / "recorded_detection.npz"
KEPT = 24  # values of a large result, beside a few weighted sums of all
# Inside, over each edge, far outside, smaller than a pixel, with ends that round at one half
ROIS = [[0, 1.3, 2.1, 14.2, 9.7], [1, -5, -3, 6, 8], [1, 9, 5, 30, 25], [0, 40, 40, 50, 55], [1, 3.1, 3.1, 3.4, 3.3]]
ROIS += [[0, 1, 3, 11, 9], [0, 0, 0, 18, 14]]
BUILDERS = """fasterrcnn_resnet50_fpn fasterrcnn_resnet50_fpn_v2 fasterrcnn_mobilenet_v3_large_fpn
    fasterrcnn_mobilenet_v3_large_320_fpn maskrcnn_resnet50_fpn maskrcnn_resnet50_fpn_v2"""


def noise(*shape, seed=0):
    return np.random.RandomState(seed).standard_normal(shape).astype(np.float32)


def random_boxes(count, seed=0, extent=40):
    corner, size = np.random.RandomState(seed).uniform(1, extent / 2, (2, count, 2)).astype(np.float32)
    return np.concatenate([corner, corner + size], 1)


def filled(torch, module, gain=1.0):
    """`module` with values that depend only on its entries' names and shapes."""
    state = {}
    for name, value in module.state_dict().items():
        values = noise(*value.shape, seed=zlib.crc32(name.encode())) if value.ndim else 0
        scales = value.ndim == 1 and not name.endswith(("bias", "mean"))
        spread = gain / np.sqrt(np.prod(value.shape[1:])) if value.ndim > 1 else 0.1
        state[name] = torch.tensor(scales + values * spread).to(value.dtype)
    module.load_state_dict(state)
    return module


def with_gradients(torch, function, *arrays):
    def case():
        leaves = [torch.tensor(array, requires_grad=True) for array in arrays]
        y = function(*leaves)
        return [
            y,
            *torch.autograd.grad(y, leaves, torch.tensor(noise(*y.shape, seed=9)).to(y.dtype) if y.ndim else None),
        ]

    return case


def operator_cases(torch, vision):
    ops, rois, T = vision.ops, torch.tensor(ROIS), torch.tensor
    a, b, scores = random_boxes(6), random_boxes(6, 1), T(noise(300).round(1))
    many, classes = T(random_boxes(300, 2)), T(np.arange(300) % 3)
    turned, other = (np.concatenate([x, 100 * noise(6, 1, seed=k)], 1) for k, x in enumerate((a, b)))
    maps, table = noise(2, 12, 7, 9), {}
    poolings = {
        "roi_align": lambda x: ops.roi_align(x, rois, (3, 2), 0.5),
        "roi_align, aligned": lambda x: ops.RoIAlign(2, 0.5, 2, aligned=True)(x, rois),
        "roi_align of a list": lambda x: ops.roi_align(x, [rois[:3, 1:], rois[3:, 1:]], 2, 0.3, 3),
        "roi_pool": lambda x: ops.RoIPool((3, 2), 0.5)(x, rois),
        "roi_pool of ties": lambda x: ops.roi_pool(x.relu(), rois, 3, 0.5),
        "ps_roi_align": lambda x: ops.ps_roi_align(x, rois, (3, 2), 0.5),
        "ps_roi_align, sampled": lambda x: ops.PSRoIAlign(2, 0.5, 2)(x, rois),
        "ps_roi_pool": lambda x: ops.PSRoIPool((3, 2), 0.5)(x, rois),
    }
    table |= {name: with_gradients(torch, function, maps) for name, function in poolings.items()}
    table["deform_conv2d"] = with_gradients(
        torch,
        lambda x, offset, weight, bias, mask: ops.deform_conv2d(x, offset, weight, bias, (2, 1), (1, 0), (1, 2), mask),
        *(maps, 2 * noise(2, 36, 4, 7), noise(4, 6, 3, 2), noise(4), noise(2, 18, 4, 7)),
    )
    table["deform_conv2d at rest"] = with_gradients(
        torch, lambda x, offset: ops.DeformConv2d(12, 5, 3, padding=1)(x, offset), maps, 0 * noise(2, 18, 7, 9)
    )
    for threshold in (0.0, 0.3, 0.7):
        table[f"nms {threshold}"] = lambda t=threshold: [ops.nms(many, scores, t)]
    table["batched_nms"] = lambda: [ops.batched_nms(many, T(noise(300)), classes, 0.4)]
    for kind in ("", "generalized_", "distance_", "complete_"):
        table[f"{kind}box_iou"] = with_gradients(torch, getattr(ops, f"{kind}box_iou"), a, b[:4])
        for reduction in ("none", "mean") if kind else ():
            loss = getattr(ops, f"{kind}box_iou_loss")
            table[f"{kind}loss {reduction}"] = with_gradients(torch, lambda p, q, f=loss, r=reduction: f(p, q, r), a, b)
    for formats, first, second in (("xyxy xywh cxcywh", a, b), ("xywhr cxcywhr", turned, other)):
        for source in formats.split():
            table[f"iou in {source}"] = lambda p=first, q=second, s=source: [ops.box_iou(T(p), T(q), s)]
            targets = formats.split() + ["xyxyxyxy"] * source.endswith("r")
            table[f"from {source}"] = lambda p=first, s=source, ts=targets: [ops.box_convert(T(p), s, t) for t in ts]
    table["from corners"] = lambda: [
        ops.box_convert(ops.box_convert(T(turned), "xywhr", "xyxyxyxy"), "xyxyxyxy", t) for t in ("xywhr", "cxcywhr")
    ]
    table["batches of boxes"] = lambda: [ops.box_iou(T(a).reshape(2, 3, 4), T(b).reshape(2, 3, 4))]
    table["small integers"] = lambda: [ops.box_area((20 * T(a)).short()), ops.box_iou(T(a).long(), T(b).long())]
    table["choosing"] = lambda: [ops.remove_small_boxes(many, 9), ops.clip_boxes_to_image(T(a), (15, 20))]
    table["masks_to_boxes"] = lambda: [ops.masks_to_boxes(T(noise(6, 4, 5) > 1.7))]
    for alpha in (0.25, -1):
        focal = lambda x, alpha=alpha: ops.sigmoid_focal_loss(x, T(noise(5, 3, seed=1)).sigmoid(), alpha, 1.5)  # noqa: E731
        table[f"focal loss {alpha}"] = with_gradients(torch, focal, noise(5, 3))

    def pyramid(extra, *levels):
        fpn = ops.FeaturePyramidNetwork([2, 3, 5], 4, extra(ops.feature_pyramid_network))
        found = fpn(OrderedDict(zip("abc", levels, strict=True)))
        pool = ops.MultiScaleRoIAlign(["a", "b", "c"], 2, 2, canonical_scale=40)
        pooled = pool(found, [T(random_boxes(9, 3, 60)), T(a)], [(50, 60), (52, 40)])
        return torch.cat([x.flatten() for x in (pooled, *found.values())])

    levels = noise(2, 2, 13, 15), noise(2, 3, 7, 8), noise(2, 5, 4, 4)
    table["pyramid"] = with_gradients(torch, lambda *x: pyramid(lambda m: m.LastLevelMaxPool(), *x), *levels)
    table["pyramid to P7"] = with_gradients(torch, lambda *x: pyramid(lambda m: m.LastLevelP6P7(5, 4), *x), *levels)
    layers = {
        "frozen norm": lambda: filled(torch, ops.FrozenBatchNorm2d(12)),
        "conv, norm, activation": lambda: ops.Conv2dNormActivation(12, 4, (3, 5), dilation=2),
        "squeeze and excitation": lambda: ops.SqueezeExcitation(12, 3),
        "perceptron": lambda: torch.nn.Sequential(ops.Permute([0, 2, 3, 1]), ops.MLP(12, [5, 3], torch.nn.LayerNorm)),
        "stochastic depth": lambda: lambda x: ops.StochasticDepth(0.5, "row")(x.flatten(0, 1)),
        "drop block": lambda: ops.DropBlock2d(0.2, 3),
        "drop cubes": lambda: lambda x: ops.DropBlock3d(0.2, 3)(x[None]),
    }
    return table | {name: with_gradients(torch, lambda x, make=make: make()(x), maps) for name, make in layers.items()}


def small_detector(torch, detection, masks, pyramid=True):
    """In float64, where rounding cannot reorder the proposals."""
    nn, parts = torch.nn, detection.faster_rcnn
    body = nn.Sequential(
        *(nn.Sequential(nn.Conv2d(*shape, 4, 4 // k, k - 1), nn.ReLU()) for k, shape in enumerate([(3, 4), (4, 6)], 1))
    )
    body.out_channels = 6
    backbone = detection.backbone_utils.BackboneWithFPN(body, {"0": "0", "1": "1"}, [4, 6], 6) if pyramid else body
    sizes = ((8, 12), (16, 24), (32, 40))[: 3 if pyramid else 1]
    settings = {
        "min_size": (48, 56),
        "max_size": 70,
        "rpn_anchor_generator": detection.anchor_utils.AnchorGenerator(sizes, ((0.5, 1.5),) * len(sizes)),
        "rpn_pre_nms_top_n_train": 60,
        "rpn_post_nms_top_n_test": 30,
        "rpn_batch_size_per_image": 32,
        "box_roi_pool": parts.MultiScaleRoIAlign(["0", "1"], 3, 2, canonical_scale=40),
        "box_head": parts.TwoMLPHead(54, 8) if pyramid else parts.FastRCNNConvFCHead((6, 3, 3), [4], [8]),
        "box_predictor": parts.FastRCNNPredictor(8, 4),
        "box_batch_size_per_image": 24,
        "box_bg_iou_thresh": 0.3,
        "box_detections_per_img": 6,
    }
    if masks:
        settings["mask_head"] = detection.mask_rcnn.MaskRCNNHeads(6, [4, 4], 2)
        settings["mask_predictor"] = detection.mask_rcnn.MaskRCNNPredictor(4, 3, 4)
    return filled(torch, (detection.MaskRCNN if masks else detection.FasterRCNN)(backbone, **settings), 0.7).double()


def scenes(torch, counts=(3, 0, 2)):
    """Images of different sizes, and their targets."""
    images, targets = [], []
    for seed, (count, size) in enumerate(zip(counts, [(45, 60), (80, 41), (44, 44)], strict=False)):
        images.append(torch.tensor(noise(3, *size, seed=seed)).double().sigmoid())
        boxes, masks = torch.tensor(random_boxes(count, seed)).double(), torch.tensor(noise(count, *size) > 0).byte()
        targets.append({"boxes": boxes, "labels": torch.arange(count) % 3 + 1, "masks": masks})
    return images, targets


def model_cases(torch, vision):
    detection = vision.models.detection

    def trained(counts, *kind):
        model = small_detector(torch, detection, *kind)
        torch.manual_seed(1)
        losses = model(*scenes(torch, counts))
        sum(losses.values()).backward()
        return [*losses.values(), *(parameter.grad for parameter in model.parameters())]

    def evaluated(*kind):
        return [x for found in small_detector(torch, detection, *kind).eval()(scenes(torch)[0]) for x in found.values()]

    def outline(name):
        """Checksums of the entries' names and shapes and of the printed form, and the settings."""
        with torch.device("meta"):
            model = getattr(detection, name)(weights=None, weights_backbone=None)
        rpn, entries = model.rpn, [(key, tuple(x.shape)) for key, x in model.state_dict().items()]
        settings = rpn.anchor_generator.sizes, rpn._pre_nms_top_n, rpn._post_nms_top_n, rpn.score_thresh
        return [torch.tensor([zlib.crc32(repr(x).encode()) % 997 for x in (entries, model, settings)])]

    table = {name: lambda name=name: outline(name) for name in BUILDERS.split()}
    for name, kind in {"boxes": (False,), "boxes on one map": (False, False), "masks": (True,)}.items():
        table[f"training {name}"] = lambda kind=kind: trained((3, 0, 2), *kind)
        table[f"finding {name}"] = lambda kind=kind: evaluated(*kind)
    return table | {"training on background": lambda: trained((0, 0), True)}


def cases(torch, vision):
    """Name -> a function without arguments that gives a list of tensors, for either pair of libraries."""
    return operator_cases(torch, vision) | model_cases(torch, vision)


def digest(torch, case):
    """One vector for a case: each result's shape, some of its values and, of a large one, weighted means of all."""
    torch.manual_seed(0)
    parts = []
    for x in case():
        values = x.detach().double().numpy().ravel()
        parts += [x.shape, [zlib.crc32(str(x.dtype).encode()) % 97], values[:: len(values) // KEPT + 1]]
        if len(values) >= KEPT:
            parts.append(np.sin(np.outer([1.1, 2.7, 0.37], np.arange(len(values)))) @ values / np.sqrt(len(values)))
    return np.concatenate(parts).astype(np.float32)


if __name__ == "__main__":
    import torch
    import torchvision

    np.savez_compressed(RECORDED, **{name: digest(torch, case) for name, case in cases(torch, torchvision).items()})

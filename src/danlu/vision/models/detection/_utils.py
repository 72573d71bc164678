"""What both stages of a detector do: match boxes with objects, sample them, and code one box against another."""

from __future__ import annotations

import math
from collections.abc import Sequence

import danlu
from danlu import Tensor, nn
from danlu.nn import functional as F
from danlu.vision.ops import FrozenBatchNorm2d, batched_nms


def positions(mask: Tensor) -> Tensor:
    """Where a vector is true."""
    found: Tensor = mask.nonzero()[:, 0]
    return found


def suppress(
    boxes: Tensor, scores: Tensor, groups: Tensor, eligible: Tensor, min_size: float, threshold: float
) -> Tensor:
    """The positions, best first, of the eligible boxes that are large enough and survive suppression in their group."""
    pool = positions(eligible & (boxes[:, 2] - boxes[:, 0] >= min_size) & (boxes[:, 3] - boxes[:, 1] >= min_size))
    return pool[batched_nms(boxes[pool], scores[pool], groups[pool], threshold)]


def regression_loss(predicted: Tensor, targets: Tensor, samples: int) -> Tensor:
    """The smooth L1 loss of the positive samples' codes, averaged over all samples."""
    return F.smooth_l1_loss(predicted, targets, reduction="sum", beta=1 / 9) / samples


def initialise_for_relu(module: nn.Module) -> None:
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def overwrite_eps(model: nn.Module, eps: float) -> None:
    """Set the `eps` of every frozen batch norm."""
    for layer in model.modules():
        if isinstance(layer, FrozenBatchNorm2d):
            layer.eps = eps


class Matcher:
    """Gives each candidate the object that it overlaps most, or a negative code if that overlap is too small.

    With `allow_low_quality_matches`, the best candidates of each object keep their match however small it is.
    """

    BELOW_LOW_THRESHOLD, BETWEEN_THRESHOLDS = -1, -2

    def __init__(self, high_threshold: float, low_threshold: float, allow_low_quality_matches: bool = False) -> None:
        if low_threshold > high_threshold:
            raise AssertionError(f"The background's IoU, {low_threshold}, exceeds the objects', {high_threshold}.")
        self.high_threshold, self.low_threshold = high_threshold, low_threshold
        self.allow_low_quality_matches = allow_low_quality_matches

    def __call__(self, match_quality_matrix: Tensor) -> Tensor:
        """From (objects, candidates) to (candidates,)."""
        quality = match_quality_matrix
        if quality.numel() == 0:
            raise ValueError(f"Matching needs objects and candidates, but their counts are {tuple(quality.shape)}.")
        best, objects = quality.max(0)
        matched = best >= self.high_threshold
        if self.allow_low_quality_matches:
            matched |= (quality == quality.amax(1, keepdim=True)).any(0)
        codes = danlu.where(best < self.low_threshold, self.BELOW_LOW_THRESHOLD, self.BETWEEN_THRESHOLDS)
        result: Tensor = objects.where(matched, codes)
        return result


class BalancedPositiveNegativeSampler:
    """Draws up to `batch_size_per_image` candidates of each image, of which at most `positive_fraction` are objects."""

    def __init__(self, batch_size_per_image: int, positive_fraction: float) -> None:
        self.batch_size_per_image, self.positive_fraction = batch_size_per_image, positive_fraction

    def __call__(self, matched_idxs: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """From each image's labels (background 0, ignored -1) to masks of the objects and of the background drawn."""
        objects, background = [], []
        for labels in matched_idxs:
            drawn, count = _draw(labels >= 1, int(self.batch_size_per_image * self.positive_fraction))
            objects.append(drawn)
            background.append(_draw(labels == 0, self.batch_size_per_image - count)[0])
        return objects, background


def _draw(eligible: Tensor, most: int) -> tuple[Tensor, int]:
    pool = positions(eligible)
    chosen = pool[danlu.randperm(len(pool), device=pool.device)[:most]]
    return danlu.zeros_like(eligible, dtype=danlu.uint8).index_fill_(0, chosen, 1), len(chosen)


def _centres_and_sizes(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Each as (2, N), so that loops run along the boxes."""
    start, end = boxes.T.contiguous().chunk(2)
    size = end - start
    return start + 0.5 * size, size


class BoxCoder:
    """A box, seen from another: the shift of the centre over the other's size, and the logarithm of the ratio of their
    sizes, times `weights` (x, y, width, height). Decoding caps that logarithm at `bbox_xform_clip`."""

    def __init__(self, weights: Sequence[float], bbox_xform_clip: float = math.log(1000 / 16)) -> None:
        self.weights, self.bbox_xform_clip = weights, bbox_xform_clip

    def encode(self, reference_boxes: Sequence[Tensor], proposals: Sequence[Tensor]) -> Sequence[Tensor]:
        """`encode_single` for each image."""
        codes = self.encode_single(danlu.cat(list(reference_boxes)), danlu.cat(list(proposals)))
        return codes.split([len(boxes) for boxes in proposals])

    def encode_single(self, reference_boxes: Tensor, proposals: Tensor) -> Tensor:
        """The codes (N, 4) that lead from `proposals` to `reference_boxes`."""
        (centre, size), (wanted_centre, wanted_size) = map(_centres_and_sizes, (proposals, reference_boxes))
        codes = danlu.cat([(wanted_centre - centre) / size, (wanted_size / size).log()])
        return (codes * codes.new_tensor(self.weights)[:, None]).T.contiguous()

    def decode(self, rel_codes: Tensor, boxes: Sequence[Tensor]) -> Tensor:
        """The boxes (N, K, 4) to which K codes each lead from the boxes of all images."""
        starts = danlu.cat(list(boxes))
        count = starts.shape[0]  # Unlike len, it can stay a symbol in an export.
        codes = rel_codes.reshape(count, -1) if count else rel_codes
        return self.decode_single(codes, starts).reshape(count, codes.shape[1] // 4, 4)

    def decode_single(self, rel_codes: Tensor, boxes: Tensor) -> Tensor:
        """The same for one tensor of boxes (N, 4), as (N, 4 K)."""
        centre, size = _centres_and_sizes(boxes.to(danlu.promote_types(rel_codes.dtype, danlu.float32)))
        codes = rel_codes.to(size.dtype).T.contiguous().reshape(rel_codes.shape[1] // 4, 4, boxes.shape[0])
        shift, growth = (codes / codes.new_tensor(self.weights)[:, None]).chunk(2, 1)
        middle, half = centre + shift * size, 0.5 * size * growth.clamp(max=self.bbox_xform_clip).exp()
        return danlu.cat([middle - half, middle + half], 1).flatten(0, 1).T.contiguous()
